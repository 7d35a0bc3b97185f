# Compares a compiled model with its graph as imported, and finds what made them differ.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "verify",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//api:__subpackages__"],
    deps = [
        "//api/compile",
        "//api/model",
        "//core/base",
        "//core/compile",
        "//core/ir",
        "//core/runtime",
        "//sdk:culprits",
        "//sdk:elements",
        "//sdk:switches",
    ],
)
