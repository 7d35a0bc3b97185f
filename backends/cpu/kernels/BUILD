cc_library(
    name = "kernels",
    srcs = [
        "ceilings.cc",
        "conversions.cc",
        "depthwise.cc",
        "dots-inl.h",
        "elementwise.cc",
        "few_queries.cc",
        "gemm.cc",
        "gemm_tile-inl.h",
        "integer_gemm.cc",
        "lanes-inl.h",
        "math-inl.h",
        "rounding.cc",
        "rows.cc",
        "softmax-inl.h",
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

cc_library(
    name = "typed",
    srcs = [
        "arithmetic.cc",
        "combiners.cc",
        "copies.cc",
        "few_columns.cc",
        "fourier.cc",
        "functions.cc",
        "indexing.cc",
        "keys.cc",
        "lanes-inl.h",
        "targets.h",
        "vector-inl.h",
        "wide_gemm.cc",
    ],
    hdrs = [
        "fourier.h",
        "typed.h",
    ],
    copts = [
        "-fno-math-errno",
        # Copies move elements of any type as integers.
        "-fno-strict-aliasing",
        # These two let plain loops of any length become vector code, comparisons included.
        "-fvect-cost-model=dynamic",
        "-fno-trapping-math",
    ],
    visibility = ["//backends/cpu:__subpackages__"],
    deps = [
        ":kernels",
        "//sdk:random",
        "//sdk:types",
        "@libs//:highway",
    ],
)

[
    cc_library(
        name = name,
        testonly = emulated,
        srcs = [
            "gemm_tile-inl.h",
            "pairs.cc",
            "targets.h",
            "vector-inl.h",
        ],
        copts = [
            "-fira-region=all",
            # As for gemm.cc, whose tiles these are.
            "-fno-sanitize=undefined,thread",
        ],
        local_defines = ["GEARTRAIN_EMULATE_PAIRS"] if emulated else [],
        visibility = ["//backends/cpu:__subpackages__"],
        deps = [
            ":kernels",
            "@libs//:highway",
        ],
    )
    for name, emulated in [
        ("pairs", False),
        ("emulated_pairs", True),
    ]
]

cc_test(
    name = "emulated_pairs_test",
    size = "small",
    srcs = ["pairs_test.cc"],
    deps = [
        ":emulated_pairs",
        ":kernels",
        "@libs//:gtest_main",
    ],
)

cc_test(
    name = "kernels_test",
    size = "small",
    srcs = [
        "functions_test.cc",
        "integer_test.cc",
        "kernels_test.cc",
        "loops_test.cc",
        "pairs_test.cc",
    ],
    deps = [
        ":kernels",
        ":pairs",
        ":typed",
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
