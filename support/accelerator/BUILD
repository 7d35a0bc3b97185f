# What the back ends of accelerators share.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "accelerator",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    linkopts = ["-ldl"],
    visibility = ["//backends:__subpackages__"],
    deps = [
        "//core:sdk",
        "//support:region",
        "//support:status_macros",
        "@libs//:absl",
    ],
)
