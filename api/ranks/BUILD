# The ranks of a job: joining it, staying in step, and weights that are held in pieces.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "ranks",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    # Nothing here is hot, and the JSON library takes long to optimize.
    copts = ["-O1"],
    visibility = ["//api:__subpackages__"],
    deps = [
        "//api/config",
        "//api/records",
        "//core/base",
        "//core/ir",
        "//core/ops",
        "//core/plugin",
        "//core/runtime",
        "@libs//:json",
    ],
)

cc_test(
    name = "ranks_test",
    size = "small",
    srcs = glob(["*_test.cc"]),
    deps = [
        ":ranks",
        "//core/text",
        "@libs//:gtest_main",
    ],
)
