load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

cc_library(
    name = "device",
    hdrs = ["device.h"],
    visibility = [":__subpackages__"],
    deps = [
        "//backends/cpu/host",
        "//backends/cpu/kernels",
    ],
)

geartrain_plugin(
    name = "cpu",
    srcs = [
        "backend.cc",
        "ceilings.cc",
        "ceilings.h",
    ],
    deps = [
        ":device",
        "//backends/cpu/fused",
        "//backends/cpu/host",
        "//backends/cpu/steps",
        "//sdk:region",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
