load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "expert_parallel",
    srcs = ["expert_parallel.cc"],
    copts = ["-O1"],
    deps = [
        "//sdk:index_map",
        "//sdk:notation",
        "//sdk:ranks",
        "@libs//:absl",
    ],
)
