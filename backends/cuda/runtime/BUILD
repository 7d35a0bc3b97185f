# NVIDIA's libraries, and the GPU's memory and streams. It knows nothing of graphs.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "runtime",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    visibility = ["//backends/cuda:__subpackages__"],
    deps = [
        "//backends/cuda/kernels",
        "//core:sdk",
        "//support:files",
        "//support:status_macros",
        "//support/accelerator",
        "@libs//:absl",
    ],
)
