load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "autodiff",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    copts = ["-O1"],
    deps = [
        "//plugins/decompose:composites",
        "//sdk:attention",
        "//sdk:backward",
        "//sdk:bodies",
        "//sdk:notation",
        "//sdk:quantized",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

cc_test(
    name = "autodiff_test",
    size = "small",
    srcs = ["autodiff_test.cc"],
    data = [
        ":autodiff",
        "//backends/reference",
        "//plugins/decompose",
        "//plugins/decompose/testing/ops",
    ],
    env = {"GEARTRAIN_PLUGIN_PATH": "plugins/decompose/testing/ops"},
    deps = [
        "//tests/support:ir_testing",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
