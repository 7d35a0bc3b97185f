load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "rows",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//sdk:index_map",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
