load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "steps",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//backends/cpu:__subpackages__"],
    deps = [
        "//backends/cpu:device",
        "//backends/cpu/fused",
        "//core:sdk",
        "//support:attention",
        "//support:grid",
        "//support:random",
        "//support:region",
        "//support:status_macros",
        "//support:strided_view",
        "@libs//:absl",
    ],
)
