# A model whose call is a training step, and its checkpoints.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "train",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # Nothing here is hot, and the JSON library takes long to optimize.
    copts = ["-O1"],
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core/base",
        "//core/model",
        "//support:files",
        "//support:safetensors",
        "@libs//:json",
    ],
)
