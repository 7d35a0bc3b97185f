# tools/bazel run //api/benchmarks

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
        "//api/testing:toy_installation",
        "//core/memory",
        "//tests/support:ir_model",
        "@libs//:benchmark",
    ],
)
