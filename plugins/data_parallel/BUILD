load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "data_parallel",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    copts = ["-O1"],
    deps = [
        "//sdk:notation",
        "//sdk:ranks",
        "@libs//:absl",
    ],
)

cc_test(
    name = "data_parallel_test",
    size = "small",
    srcs = ["data_parallel_test.cc"],
    data = [
        ":data_parallel",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:pass_testing",
        "@libs//:absl",
    ],
)
