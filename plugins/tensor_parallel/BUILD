load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "tensor_parallel",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//sdk:attention",
        "//sdk:index_map",
        "//sdk:notation",
        "//sdk:ranks",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
