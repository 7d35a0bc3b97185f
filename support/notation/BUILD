# Lets plugins write graphs as formulas.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "notation",
    srcs = ["tensor.cc"],
    hdrs = [
        "refusal.h",
        "tensor.h",
    ],
    copts = ["-O1"],
    visibility = [
        "//plugins:__subpackages__",
        "//support/training:__pkg__",
    ],
    deps = ["//core:sdk"],
)
