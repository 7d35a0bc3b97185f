# Decides what goes into a packed file, and what that means for the configuration of a load.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "pack",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # Nothing here is hot, and the JSON library takes long to optimize.
    copts = ["-O1"],
    visibility = ["//api:__subpackages__"],
    deps = [
        "//api/compile",
        "//api/config",
        "//api/gears",
        "//core/base",
        "//core/compile",
        "//core/packed",
        "//core/plugin",
        "//sdk:files",
        "@libs//:json",
    ],
)
