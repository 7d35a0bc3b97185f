# Shape gears at run time: which axes get them, and how a call is padded, split and trimmed.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "gears",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core/base",
        "//core/compile",
        "//core/config",
        "//core/ops",
        "//core/runtime",
    ],
)
