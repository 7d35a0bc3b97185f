load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "steps",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    # Plain loops of any length become vector code.
    copts = ["-fvect-cost-model=dynamic"],
    visibility = ["//backends/cpu:__subpackages__"],
    deps = [
        "//backends/cpu:device",
        "//backends/cpu/fused",
        "//sdk",
        "//sdk:attention",
        "//sdk:bodies",
        "//sdk:checks",
        "//sdk:elements",
        "//sdk:grid",
        "//sdk:groups",
        "//sdk:quantized",
        "//sdk:random",
        "//sdk:region",
        "//sdk:status_macros",
        "//sdk:strided_view",
        "@libs//:absl",
        "@libs//:highway_sort",
    ],
)
