# CANN's libraries, and the device's memory and streams. It knows nothing of graphs.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "runtime",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    visibility = ["//backends/npu:__subpackages__"],
    deps = [
        "//core:sdk",
        "//support:status_macros",
        "//support/accelerator",
        "@libs//:absl",
    ],
)
