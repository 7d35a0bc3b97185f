load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "context_parallel",
    srcs = ["context_parallel.cc"],
    copts = ["-O1"],
    deps = [
        "//sdk:attention",
        "//sdk:axis_splitter",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
