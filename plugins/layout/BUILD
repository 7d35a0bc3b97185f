load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "layout",
    srcs = [
        "layout.cc",
        "phases.cc",
        "phases.h",
    ],
    deps = [
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

cc_test(
    name = "layout_test",
    size = "small",
    srcs = ["layout_test.cc"],
    data = [
        ":layout",
        "//backends/cpu",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:ir_testing",
        "@libs//:absl",
    ],
)
