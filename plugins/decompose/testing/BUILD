load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "declining",
    testonly = True,
    srcs = ["declining.cc"],
)
