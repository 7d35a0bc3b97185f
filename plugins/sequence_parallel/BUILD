load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "sequence_parallel",
    srcs = ["sequence_parallel.cc"],
    copts = ["-O1"],
    deps = [
        "//sdk:axis_splitter",
    ],
)
