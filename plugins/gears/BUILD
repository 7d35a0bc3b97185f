load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "gears",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    deps = [
        "//sdk:attention",
        "//sdk:index_map",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
