load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "host",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = ["//backends/cpu:__subpackages__"],
    deps = [
        "@libs//:absl",
        "@libs//:highway",
    ],
)

cc_test(
    name = "host_test",
    size = "small",
    srcs = ["host_test.cc"],
    deps = [
        ":host",
        "@libs//:gtest_main",
    ],
)
