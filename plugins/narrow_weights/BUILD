load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "narrow_weights",
    srcs = ["narrow_weights.cc"],
    deps = ["//sdk:status_macros"],
)

cc_test(
    name = "narrow_weights_test",
    size = "small",
    srcs = ["narrow_weights_test.cc"],
    data = [
        ":narrow_weights",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:pass_testing",
        "@libs//:absl",
    ],
)
