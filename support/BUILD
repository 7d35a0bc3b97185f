# Small helpers that the core, the plugins and the tools share. They depend on none of them.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "status_macros",
    hdrs = ["status_macros.h"],
    deps = ["@libs//:absl"],
)

cc_library(
    name = "strided_view",
    srcs = ["strided_view.cc"],
    hdrs = ["strided_view.h"],
    deps = ["//core:sdk"],
)

cc_library(
    name = "elements",
    srcs = ["elements.cc"],
    hdrs = ["elements.h"],
    deps = ["//core:types"],
)

cc_library(
    name = "index_map",
    hdrs = ["index_map.h"],
    deps = [
        "//core:sdk",
        "@libs//:absl",
    ],
)

cc_library(
    name = "attention",
    hdrs = ["attention.h"],
    deps = ["//core:sdk"],
)

cc_library(
    name = "grid",
    hdrs = ["grid.h"],
)

cc_library(
    name = "random",
    hdrs = ["random.h"],
)

cc_library(
    name = "files",
    srcs = [
        "files.cc",
        "mapping_guard.cc",
    ],
    hdrs = [
        "checkpoint_names.h",
        "files.h",
        "mapping_guard.h",
    ],
    linkopts = ["-pthread"],
    deps = [
        ":status_macros",
        "@libs//:absl",
    ],
)

cc_test(
    name = "files_test",
    size = "small",
    srcs = ["files_test.cc"],
    deps = [
        ":files",
        "@libs//:gtest_main",
    ],
)

cc_library(
    name = "safetensors",
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
    # Only headers are parsed here, and the JSON library takes long to optimize.
    copts = ["-O1"],
    deps = [
        ":status_macros",
        "//core:types",
        "@libs//:absl",
        "@libs//:json",
    ],
)

cc_library(
    name = "ranks",
    srcs = ["weight_globs.cc"],
    hdrs = [
        "ranks.h",
        "weight_globs.h",
    ],
    deps = [
        "//core:sdk",
        "@libs//:absl",
    ],
)

cc_library(
    name = "expression",
    srcs = ["expression.cc"],
    hdrs = ["expression.h"],
    deps = [":region"],
)

cc_library(
    name = "region",
    srcs = ["region.cc"],
    hdrs = ["region.h"],
    deps = [
        ":strided_view",
        "//core:sdk",
    ],
)
