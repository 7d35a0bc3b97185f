load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "specialize",
    srcs = ["specialize.cc"],
    deps = [
        "//sdk:bodies",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

cc_test(
    name = "specialize_test",
    size = "small",
    srcs = ["specialize_test.cc"],
    data = [
        ":specialize",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:ir_testing",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
