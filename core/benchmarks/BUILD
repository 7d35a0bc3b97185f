# tools/bazel run //core/benchmarks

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
