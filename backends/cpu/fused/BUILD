load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "fused",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    # Copies move elements of any type as integers.
    copts = ["-fno-strict-aliasing"],
    visibility = ["//backends/cpu:__subpackages__"],
    deps = [
        "//backends/cpu:device",
        "//sdk",
        "//sdk:expression",
        "//sdk:random",
        "//sdk:region",
        "//sdk:strided_view",
        "@libs//:highway",
    ],
)
