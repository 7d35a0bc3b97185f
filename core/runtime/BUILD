# Plans, and the executor that runs them. It knows nothing of the compiler.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "runtime",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core:api_header",
        "//core/base",
        "//core/ir",
        "//core/plugin",
        "//core/ranks",
        "//support:elements",
    ],
)

cc_test(
    name = "overlap_test",
    size = "small",
    srcs = ["overlap_test.cc"],
    deps = [
        ":runtime",
        "@libs//:gtest_main",
    ],
)
