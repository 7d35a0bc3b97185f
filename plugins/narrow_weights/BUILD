load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "narrow_weights",
    srcs = ["narrow_weights.cc"],
    deps = ["//sdk:status_macros"],
)
