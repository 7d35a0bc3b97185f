# A model whose call is a training step, and its checkpoints.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "train",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # Nothing here is hot, and the JSON library takes long to optimize.
    copts = ["-O1"],
    visibility = ["//api:__subpackages__"],
    deps = [
        "//api/formats",
        "//api/model",
        "//core/base",
        "//sdk:files",
        "@libs//:json",
    ],
)
