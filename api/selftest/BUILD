# The conformance suite that compares a back end with the reference.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "selftest",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//api:__subpackages__"],
    deps = [
        "//api/model",
        "//api/verify",
        "//core/ops",
        "//core/text",
        "//sdk:elements",
    ],
)
