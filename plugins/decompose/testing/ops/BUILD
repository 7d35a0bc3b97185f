load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "ops",
    testonly = True,
    srcs = ["doubled.cc"],
    copts = ["-O1"],
    deps = ["//sdk:bodies"],
)
