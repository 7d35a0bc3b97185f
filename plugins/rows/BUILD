load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "rows",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//support:index_map",
        "//support:status_macros",
        "@libs//:absl",
    ],
)
