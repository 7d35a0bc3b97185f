load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "tensor_parallel",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//support:attention",
        "//support:index_map",
        "//support:ranks",
        "//support:status_macros",
        "//support/notation",
        "@libs//:absl",
    ],
)
