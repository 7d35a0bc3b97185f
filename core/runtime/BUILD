# Plans, and the executor that runs them. It knows nothing of the compiler.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "runtime",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:users"],
    deps = [
        "//core/base",
        "//core/ir",
        "//core/plugin",
        "//sdk:elements",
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
