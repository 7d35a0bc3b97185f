load("//tools/build_defs:cc.bzl", "cc_library")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

cc_library(
    name = "device",
    hdrs = ["device.h"],
    visibility = [":__subpackages__"],
    deps = [
        "//backends/cpu/host",
        "//backends/cpu/kernels",
        "//backends/cpu/kernels:typed",
    ],
)

exports_files(
    ["manifest.textproto"],
    visibility = [":__subpackages__"],
)

geartrain_plugin(
    name = "cpu",
    deps = [
        ":backend",
        "//backends/cpu/kernels:pairs",
    ],
)

cc_library(
    name = "backend",
    srcs = [
        "backend.cc",
        "ceilings.cc",
        "ceilings.h",
    ],
    visibility = [":__subpackages__"],
    deps = [
        ":device",
        "//backends/cpu/fused",
        "//backends/cpu/host",
        "//backends/cpu/steps",
        "//sdk",
        "//sdk:region",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
    alwayslink = True,
)
