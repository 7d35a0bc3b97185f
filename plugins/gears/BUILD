load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

cc_library(
    name = "padding",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "*_test.cc",
            "gears.cc",
        ],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//plugins/data_sizes:__pkg__"],
    deps = [
        "//sdk:attention",
        "//sdk:bodies",
        "//sdk:data_sizes",
        "//sdk:groups",
        "//sdk:index_map",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

geartrain_plugin(
    name = "gears",
    srcs = ["gears.cc"],
    deps = [
        ":padding",
        "//sdk:status_macros",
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
