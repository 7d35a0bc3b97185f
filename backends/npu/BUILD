load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "npu",
    srcs = ["backend.cc"],
    copts = ["-O1"],
    deps = [
        "//backends/npu/runtime",
        "//backends/npu/steps",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
