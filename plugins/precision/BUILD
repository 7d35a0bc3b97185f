load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "precision",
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
        "//sdk:quantized",
        "//sdk:status_macros",
        "//sdk:switches",
        "//sdk:templates",
        "@libs//:absl",
    ],
)

cc_test(
    name = "precision_test",
    size = "small",
    srcs = ["precision_test.cc"],
    data = [
        ":precision",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:pass_testing",
        "@libs//:absl",
    ],
)
