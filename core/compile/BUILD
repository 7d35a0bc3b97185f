# From a file to a plan: import, passes and lowering.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "compile",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:users"],
    deps = [
        "//core/base",
        "//core/ir",
        "//core/manifest",
        "//core/memory",
        "//core/ops",
        "//core/packed",
        "//core/plugin",
        "//core/runtime",
        "//core/text",
        "//sdk",
        "//sdk:templates",
    ],
)

cc_test(
    name = "compile_test",
    size = "small",
    srcs = ["traffic_test.cc"],
    deps = [
        ":compile",
        "//core/text",
        "@libs//:gtest_main",
    ],
)
