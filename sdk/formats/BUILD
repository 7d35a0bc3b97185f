# The formats of tensor files, which the library, the tools and plugins all read. They are not
# installed with the kit, since they need a JSON and a zip library.

load("//tools/build_defs:cc.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "safetensors",
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
    # Only headers are parsed here, and the JSON library takes long to optimize.
    copts = ["-O1"],
    deps = [
        "//sdk:status_macros",
        "//sdk:types",
        "@libs//:absl",
        "@libs//:json",
    ],
)

cc_library(
    name = "tensor_file",
    srcs = [
        "numpy_format.cc",
        "tensor.cc",
        "tensor_file.cc",
    ],
    hdrs = [
        "numpy_format.h",
        "tensor.h",
        "tensor_file.h",
    ],
    copts = ["-O1"],
    deps = [
        ":safetensors",
        "//sdk:files",
        "//sdk:status_macros",
        "//sdk:types",
        "@libs//:absl",
        "@libs//:miniz",
    ],
)
