# From a file to a plan: import, passes and lowering.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "compile",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core:api_header",
        "//core:sdk",
        "//core/base",
        "//core/config",
        "//core/ir",
        "//core/memory",
        "//core/ops",
        "//core/plugin",
        "//core/runtime",
        "//core/text",
        "//support:files",
        "//support:safetensors",
    ],
)

cc_test(
    name = "compile_test",
    size = "small",
    srcs = ["traffic_test.cc"],
    deps = [
        ":compile",
        "//core/text",
        "@libs//:gtest_main",
    ],
)
