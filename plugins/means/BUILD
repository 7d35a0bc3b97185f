load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "means",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    copts = ["-O1"],
    deps = [
        "//sdk:bodies",
        "//sdk:notation",
        "//sdk:ranks",
        "//sdk:training_state",
        "@libs//:absl",
    ],
)

cc_test(
    name = "means_test",
    size = "small",
    srcs = ["means_test.cc"],
    data = [
        ":means",
        "//backends/reference",
        "//plugins/optimizer",
    ],
    deps = [
        "//tests/support:pass_testing",
        "@libs//:absl",
    ],
)
