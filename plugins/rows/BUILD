load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "rows",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    deps = [
        "//sdk:bodies",
        "//sdk:index_map",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

cc_test(
    name = "rows_test",
    size = "small",
    srcs = ["rows_test.cc"],
    data = [
        ":rows",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:ir_testing",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
