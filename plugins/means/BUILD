load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "means",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//support:ranks",
        "//support/notation",
        "//support/training:state",
        "@libs//:absl",
    ],
)
