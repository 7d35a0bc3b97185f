load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "optimizer",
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
        "//sdk:status_macros",
        "//sdk:training_state",
        "@libs//:absl",
    ],
)

cc_test(
    name = "optimizer_test",
    size = "small",
    srcs = ["optimizer_test.cc"],
    data = [
        ":optimizer",
        "//backends/reference",
        "//plugins/decompose",
    ],
    deps = [
        "//tests/support:pass_testing",
        "@libs//:absl",
    ],
)
