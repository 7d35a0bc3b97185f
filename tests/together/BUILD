load("//tests/python:pytest.bzl", "pytest")
load("//tools/build_defs:cc.bzl", "cc_test")

cc_test(
    name = "threads_test",
    size = "medium",
    srcs = ["threads_test.cc"],
    data = [
        "//backends/cpu",
        "//backends/reference",
        "//plugins/decompose",
        "//plugins/fusion",
        "//plugins/schedule",
        "//plugins/simplify",
        "//plugins/specialize",
    ],
    linkopts = ["-pthread"],
    deps = [
        "//tests/support:ir_model",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)

pytest(
    name = "call_many_test",
    srcs = ["call_many_test.py"],
)
