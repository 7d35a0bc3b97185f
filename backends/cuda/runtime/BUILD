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
        "//sdk",
        "//sdk:accelerator",
        "//sdk:files",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
