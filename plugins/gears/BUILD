load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "gears",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    deps = [
        "//sdk:attention",
        "//sdk:bodies",
        "//sdk:index_map",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

cc_test(
    name = "gears_test",
    size = "small",
    srcs = ["gears_test.cc"],
    data = [
        ":gears",
        "//backends/reference",
        "//plugins/specialize",
    ],
    deps = [
        "//tests/support:ir_model",
        "//tests/support:ir_testing",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
