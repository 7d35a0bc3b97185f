# Sizes, types, buffers and the graph.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "ir",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    implementation_deps = ["//sdk:files"],
    visibility = ["//core:users"],
    deps = ["//core/base"],
)

cc_test(
    name = "ir_test",
    size = "small",
    srcs = ["dim_test.cc"],
    linkopts = ["-pthread"],
    deps = [
        ":ir",
        "@libs//:gtest_main",
    ],
)
