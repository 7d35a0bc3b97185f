load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "gears",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//support:attention",
        "//support:index_map",
        "//support:status_macros",
        "@libs//:absl",
    ],
)
