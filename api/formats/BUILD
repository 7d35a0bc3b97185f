# File formats that the library and the tools both read.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "formats",
    srcs = ["safetensors.cc"],
    hdrs = glob(["*.h"]),
    # Only headers are parsed here, and the JSON library takes long to optimize.
    copts = ["-O1"],
    visibility = [
        "//api:__subpackages__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//sdk:status_macros",
        "//sdk:types",
        "@libs//:absl",
        "@libs//:json",
    ],
)
