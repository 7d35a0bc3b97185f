# Takes a file through the core's compiler as the user's options say, and keeps the plans.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "compile",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//api:__subpackages__"],
    deps = [
        "//api:header",
        "//api/config",
        "//api/formats",
        "//api/memory",
        "//api/ranks",
        "//core/base",
        "//core/compile",
        "//core/ir",
        "//core/ops",
        "//core/plugin",
        "//core/runtime",
        "//sdk",
        "//sdk:elements",
        "//sdk:files",
        "//sdk:switches",
        "@libs//:json",
    ],
)
