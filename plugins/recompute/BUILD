load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "recompute",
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
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

cc_test(
    name = "recompute_test",
    size = "small",
    srcs = ["recompute_test.cc"],
    data = [
        ":recompute",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:pass_testing",
        "@libs//:absl",
    ],
)
