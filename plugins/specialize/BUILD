load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "specialize",
    srcs = ["specialize.cc"],
    deps = [
        "//support:status_macros",
        "@libs//:absl",
    ],
)
