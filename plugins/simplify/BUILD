load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "simplify",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test*"],
    ),
    deps = [
        "//sdk:attention",
        "//sdk:bodies",
        "//sdk:elements",
        "//sdk:grid",
        "//sdk:quantized",
        "//sdk:status_macros",
        "//sdk:templates",
        "@libs//:absl",
    ],
)

cc_test(
    name = "simplify_test",
    size = "medium",
    srcs = glob(
        ["*_test*"],
        exclude = ["no_fallback_test.cc"],
    ),
    data = [
        ":simplify",
        "//backends/reference",
        "//plugins/decompose/testing/ops",
        "//plugins/specialize",
    ],
    env = {"GEARTRAIN_PLUGIN_PATH": "plugins/decompose/testing/ops"},
    deps = [
        "//tests/support:ir_model",
        "//tests/support:ir_testing",
        "//tests/support:pass_testing",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)

cc_test(
    name = "no_fallback_test",
    size = "small",
    srcs = ["no_fallback_test.cc"],
    data = [
        ":simplify",
        "//plugins/decompose",
        "//plugins/decompose/testing:declining",
    ],
    env = {"GEARTRAIN_PLUGIN_PATH": "plugins/decompose/testing"},
    deps = [
        "//tests/support:ir_testing",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
