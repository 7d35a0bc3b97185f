load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "decompose",
    srcs = [
        "composites.cc",
        "composites.h",
        "decompose.cc",
    ],
)
