load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "data_parallel",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//support:ranks",
        "//support:status_macros",
        "//support/notation",
        "@libs//:absl",
    ],
)
