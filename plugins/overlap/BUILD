load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "overlap",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    copts = ["-O1"],
    deps = [
        "//sdk:backward",
        "//sdk:ranks",
        "@libs//:absl",
    ],
)

cc_test(
    name = "overlap_test",
    size = "small",
    srcs = ["overlap_test.cc"],
    data = [
        ":overlap",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:pass_testing",
        "@libs//:absl",
    ],
)
