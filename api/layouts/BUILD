# Ranks the ways to share a training step among ranks, by estimates.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "layouts",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    visibility = ["//api:__subpackages__"],
    deps = [
        "//api/model",
        "//api/records",
        "//core/base",
        "@libs//:json",
    ],
)
