load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "data_sizes",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//plugins/gears:padding",
        "//sdk:bodies",
        "//sdk:data_sizes",
        "//sdk:index_map",
        "//sdk:region",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
