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
        "//sdk",
        "//sdk:accelerator",
        "//sdk:attention",
        "//sdk:expression",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
