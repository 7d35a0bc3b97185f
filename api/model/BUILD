# A loaded model, which joins the compiler and the runtime.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "model",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = ["//api:__subpackages__"],
    deps = [
        "//api/compile",
        "//api/gears",
        "//core/base",
        "//core/compile",
        "//core/memory",
        "//core/runtime",
        "//core/text",
    ],
)
