# File formats that the library and the tools both read.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "formats",
    hdrs = glob(["*.h"]),
    visibility = [
        "//api:__subpackages__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//sdk/formats:safetensors",
        "@libs//:absl",
    ],
)
