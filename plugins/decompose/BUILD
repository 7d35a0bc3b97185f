load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "decompose",
    srcs = [
        "composites.cc",
        "composites.h",
        "decompose.cc",
    ],
)

cc_test(
    name = "decompose_test",
    size = "small",
    srcs = ["decompose_test.cc"],
    data = [
        ":decompose",
        "//backends/reference",
        "//plugins/decompose/testing:declining",
    ],
    env = {"GEARTRAIN_PLUGIN_PATH": "plugins/decompose/testing"},
    deps = [
        "//tests/support:ir_testing",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
