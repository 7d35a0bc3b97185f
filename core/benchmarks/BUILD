# tools/bazel run //core/benchmarks

load("//tools/build_defs:cc.bzl", "cc_binary")

cc_binary(
    name = "benchmarks",
    testonly = True,
    srcs = ["core_benchmark.cc"],
    data = [
        "//backends/cpu",
        "//backends/reference",
        "//plugins/decompose",
        "//plugins/fusion",
        "//plugins/layout",
        "//plugins/schedule",
        "//plugins/simplify",
        "//plugins/specialize",
    ],
    deps = [
        "//core/memory",
        "//core/testing:toy_installation",
        "//tests/support:ir_model",
        "@libs//:benchmark",
    ],
)
