# The definition of every op, and the builder and verifier that share them.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "ops",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ) + ["families.h"],
    hdrs = ["ops.h"],
    visibility = ["//core:users"],
    deps = [
        "//core/base",
        "//core/ir",
    ],
)

cc_test(
    name = "ops_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":ops",
        "//core/text",
        "//tests/support:outcome",
    ],
)
