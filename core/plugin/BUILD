# The host's side of the plugin ABI: finding, loading and serving plugins.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "plugin",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-ldl"],
    visibility = ["//core:users"],
    deps = [
        "//core/base",
        "//core/ir",
        "//core/manifest",
        "//core/ops",
    ],
)
