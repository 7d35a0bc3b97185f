load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "cuda",
    srcs = ["backend.cc"],
    copts = ["-O1"],
    # The driver is libcuda.so.
    library = "libcuda_backend.so",
    deps = [
        "//backends/cuda/runtime",
        "//backends/cuda/steps",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
