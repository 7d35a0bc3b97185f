# The conformance suite that compares a back end with the reference.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "selftest",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core/model",
        "//core/ops",
        "//core/text",
        "//core/verify",
        "//support:elements",
    ],
)
