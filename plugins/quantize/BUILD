load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "quantize",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    deps = [
        "//sdk:culprits",
        "//sdk:elements",
        "//sdk:notation",
        "//sdk:quantized",
        "//sdk:ranks",
        "//sdk:region",
        "//sdk:status_macros",
        "//sdk:switches",
        "//sdk/formats:tensor_file",
        "@libs//:absl",
        "@libs//:eigen",
    ],
)

cc_test(
    name = "quantize_test",
    size = "small",
    srcs = ["quantize_test.cc"],
    data = [
        ":quantize",
        "//backends/reference",
        "//plugins/simplify",
    ],
    deps = [
        "//tests/support:pass_testing",
        "@libs//:absl",
    ],
)
