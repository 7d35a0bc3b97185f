load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "reference",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test*"],
    ),
    deps = [
        "//sdk:attention",
        "//sdk:checks",
        "//sdk:groups",
        "//sdk:quantized",
        "//sdk:random",
        "//sdk:special",
        "//sdk:status_macros",
        "@libs//:absl",
        "@libs//:eigen",
    ],
)

cc_test(
    name = "reference_test",
    size = "small",
    srcs = glob(["*_test*"]),
    data = [":reference"],
    deps = [
        "//tests/support:ir_testing",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
