load("//tools/build_defs:cc.bzl", "cc_test")

cc_test(
    name = "trainer_test",
    srcs = ["trainer_test.cc"],
    data = [
        "//backends/cpu",
        "//backends/reference",
        "//plugins/autodiff",
        "//plugins/decompose",
        "//plugins/fusion",
        "//plugins/layout",
        "//plugins/optimizer",
        "//plugins/recompute",
        "//plugins/rows",
        "//plugins/schedule",
        "//plugins/simplify",
        "//plugins/specialize",
    ],
    linkopts = ["-pthread"],
    deps = [
        "//tests/support:ir_testing",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
