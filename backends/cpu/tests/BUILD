load("//tools/build_defs:cc.bzl", "cc_test")

PLUGINS = [
    "//backends/reference",
    "//plugins/decompose",
    "//plugins/fusion",
    "//plugins/layout",
    "//plugins/precision",
    "//plugins/simplify",
    "//plugins/specialize",
]

cc_test(
    name = "cpu_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = PLUGINS + ["//backends/cpu"],
    deps = [
        "//backends/cpu/kernels",
        "//sdk:elements",
        "//tests/support:ir_testing",
        "@libs//:absl",
    ],
)

cc_test(
    name = "emulated_bfloat16_test",
    srcs = [
        "bfloat16_test.cc",
        "cpu_testing.cc",
        "cpu_testing.h",
    ],
    data = PLUGINS + ["//backends/cpu/tests/emulated:cpu"],
    env = {
        "GEARTRAIN_PLUGIN_PATH": "backends/cpu/tests/emulated",
        "PAIRS_ARE_EMULATED": "1",
    },
    deps = [
        "//backends/cpu/kernels",
        "//tests/support:ir_testing",
        "@libs//:absl",
    ],
)
