load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "data_parallel",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//sdk:notation",
        "//sdk:ranks",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
