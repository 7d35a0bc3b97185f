load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "tensor_parallel",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    copts = ["-O1"],
    deps = [
        "//sdk:attention",
        "//sdk:index_map",
        "//sdk:notation",
        "//sdk:ranks",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

cc_test(
    name = "tensor_parallel_test",
    size = "small",
    srcs = ["tensor_parallel_test.cc"],
    data = [
        ":tensor_parallel",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:pass_testing",
        "@libs//:absl",
    ],
)
