# Translates each kind of op into aclnn operators.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "steps",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    visibility = ["//backends/npu:__subpackages__"],
    deps = [
        "//backends/npu/runtime",
        "//core:sdk",
        "//support:attention",
        "//support:expression",
        "//support:status_macros",
        "//support/accelerator",
        "@libs//:absl",
    ],
)
