# Translates each kind of op into aclnn operators.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "steps",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    visibility = ["//backends/npu:__subpackages__"],
    deps = ["//backends/npu/runtime", "//support:attention", "//support:expression", "//core:sdk", "//support/accelerator", "//support:status_macros", "@libs//:absl"],
)
