cc_library(
    name = "kernels",
    srcs = [
        "ceilings.cc",
        "depthwise.cc",
        "dots-inl.h",
        "elementwise.cc",
        "few_queries.cc",
        "gemm.cc",
        "integer_gemm.cc",
        "math-inl.h",
        "rounding.cc",
        "rows.cc",
        "targets.cc",
        "targets.h",
        "vector-inl.h",
        "winograd.cc",
    ],
    hdrs = [
        "few_queries.h",
        "integer.h",
        "kernels.h",
    ],
    copts = [
        "-fno-math-errno",
        # Otherwise GCC spills a row of B inside the AVX-512 product loop.
        "-fira-region=all",
    ],
    visibility = ["//backends/cpu:__subpackages__"],
    deps = ["@libs//:highway"],
)

cc_test(
    name = "kernels_test",
    size = "small",
    srcs = [
        "integer_test.cc",
        "kernels_test.cc",
        "loops_test.cc",
    ],
    deps = [
        ":kernels",
        "@libs//:gtest_main",
    ],
)

cc_binary(
    name = "kernels_benchmark",
    srcs = ["kernels_benchmark.cc"],
    deps = [
        ":kernels",
        "@libs//:benchmark",
        "@libs//:highway",
    ],
)
