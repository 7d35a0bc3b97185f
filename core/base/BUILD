# Errors, logging, memory, cancelling and forks.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "base",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:users"],
    deps = [
        "//sdk:plugin_abi",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

cc_test(
    name = "base_test",
    size = "small",
    srcs = ["memory_test.cc"],
    deps = [
        ":base",
        "@libs//:gtest_main",
    ],
)
