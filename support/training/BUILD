load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "state",
    hdrs = ["state.h"],
    visibility = ["//plugins:__subpackages__"],
    deps = ["//support/notation"],
)
