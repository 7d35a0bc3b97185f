load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "pipeline",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    copts = ["-O1"],
    deps = [
        "//sdk:axis_splitter",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

cc_test(
    name = "timetable_test",
    size = "small",
    srcs = [
        "timetable.cc",
        "timetable.h",
        "timetable_test.cc",
    ],
    deps = ["@libs//:gtest_main"],
)
