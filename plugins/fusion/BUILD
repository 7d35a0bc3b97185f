load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "fusion",
    srcs = [
        "fusion.cc",
        "outline.cc",
        "outline.h",
        "widenings.cc",
        "widenings.h",
    ],
    deps = [
        "//sdk:backward",
        "//sdk:ranks",
        "//sdk:region",
        "//sdk:status_macros",
        "//sdk:strided_view",
        "//sdk:templates",
        "@libs//:absl",
    ],
)

cc_test(
    name = "fusion_test",
    size = "small",
    srcs = ["fusion_test.cc"],
    data = [
        ":fusion",
        "//backends/cpu",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:ir_testing",
        "@libs//:absl",
    ],
)
