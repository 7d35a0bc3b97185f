load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "fused",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//backends/cpu:__subpackages__"],
    deps = [
        "//backends/cpu:device",
        "//sdk",
        "//sdk:expression",
        "//sdk:region",
        "//sdk:special",
        "//sdk:strided_view",
    ],
)

cc_test(
    name = "function_table_test",
    size = "small",
    srcs = ["function_table_test.cc"],
    deps = [
        ":fused",
        "//sdk:special",
        "@libs//:gtest_main",
    ],
)
