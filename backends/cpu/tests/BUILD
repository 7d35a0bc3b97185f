load("//tools/build_defs:cc.bzl", "cc_test")

cc_test(
    name = "cpu_test",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    data = [
        "//backends/cpu",
        "//backends/reference",
        "//plugins/decompose",
        "//plugins/fusion",
        "//plugins/layout",
        "//plugins/simplify",
        "//plugins/specialize",
    ],
    deps = [
        "//backends/cpu/kernels",
        "//sdk:elements",
        "//tests/support:ir_testing",
        "@libs//:absl",
    ],
)
