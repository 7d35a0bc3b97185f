load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "schedule",
    srcs = ["schedule.cc"],
    deps = [
        "//sdk:ranks",
        "//sdk:status_macros",
        "//sdk:templates",
        "@libs//:absl",
    ],
)

cc_test(
    name = "schedule_test",
    size = "small",
    srcs = ["schedule_test.cc"],
    data = [
        ":schedule",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:ir_testing",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
