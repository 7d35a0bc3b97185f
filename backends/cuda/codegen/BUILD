# Writes the text of kernels.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "codegen",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    visibility = ["//backends/cuda:__subpackages__"],
    deps = [
        "//backends/cuda/kernels",
        "//backends/cuda/runtime",
        "//sdk",
        "//sdk:expression",
        "//sdk:region",
        "//sdk:status_macros",
        "//sdk:strided_view",
        "@libs//:absl",
    ],
)
