# What a plugin's author gets: the C ABI, the C++ headers over it, and the kit. It depends on nothing
# else of geartrain's.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "types",
    hdrs = [
        "include/geartrain/sdk/dtype.h",
        "include/geartrain/types.h",
    ],
    includes = ["include"],
)

cc_library(
    name = "plugin_abi",
    hdrs = ["include/geartrain/plugin_abi.h"],
    deps = [":types"],
)

cc_library(
    name = "sdk",
    hdrs = glob(["include/geartrain/sdk/*.h"]),
    deps = [":plugin_abi"],
)

filegroup(
    name = "headers",
    srcs = glob(["include/**/*.h"]),
)

cc_test(
    name = "records_test",
    size = "small",
    srcs = ["records_test.cc"],
    deps = [
        ":sdk",
        "@libs//:gtest_main",
    ],
)

# The kit. It is installed as source, in three parts by the libraries that they need.

ABSEIL_SOURCES = [
    "kit/files.cc",
    "kit/mapping_guard.cc",
]

EIGEN_SOURCES = [
    "kit/elements.cc",
    "kit/special.cc",
]

filegroup(
    name = "kit_sources",
    srcs = glob(
        ["kit/*.cc"],
        exclude = ABSEIL_SOURCES + EIGEN_SOURCES + ["kit/*_test.cc"],
    ),
)

filegroup(
    name = "kit_sources_for_abseil",
    srcs = ABSEIL_SOURCES + glob(["kit/accelerator/*.cc"]),
)

filegroup(
    name = "kit_sources_for_eigen",
    srcs = EIGEN_SOURCES,
)

cc_library(
    name = "status_macros",
    hdrs = ["include/geartrain/kit/status_macros.h"],
    deps = [
        ":types",
        "@libs//:absl",
    ],
)

cc_library(
    name = "strided_view",
    srcs = ["kit/strided_view.cc"],
    hdrs = ["include/geartrain/kit/strided_view.h"],
    deps = [":sdk"],
)

cc_library(
    name = "elements",
    srcs = ["kit/elements.cc"],
    hdrs = ["include/geartrain/kit/elements.h"],
    implementation_deps = ["@libs//:eigen"],
    deps = [":types"],
)

cc_test(
    name = "elements_test",
    size = "small",
    srcs = ["kit/elements_test.cc"],
    deps = [
        ":elements",
        "@libs//:gtest_main",
    ],
)

cc_library(
    name = "special",
    srcs = ["kit/special.cc"],
    hdrs = ["include/geartrain/kit/special.h"],
    implementation_deps = ["@libs//:eigen"],
    deps = [":types"],
)

cc_library(
    name = "index_map",
    hdrs = ["include/geartrain/kit/index_map.h"],
    deps = [":sdk"],
)

cc_library(
    name = "bodies",
    hdrs = ["include/geartrain/kit/bodies.h"],
    deps = [":sdk"],
)

cc_library(
    name = "checks",
    hdrs = ["include/geartrain/kit/checks.h"],
    deps = [":sdk"],
)

cc_library(
    name = "data_sizes",
    hdrs = ["include/geartrain/kit/data_sizes.h"],
    deps = [":sdk"],
)

cc_library(
    name = "groups",
    hdrs = ["include/geartrain/kit/groups.h"],
    deps = [":sdk"],
)

cc_library(
    name = "attention",
    hdrs = ["include/geartrain/kit/attention.h"],
    deps = [":sdk"],
)

cc_library(
    name = "quantized",
    hdrs = ["include/geartrain/kit/quantized.h"],
    deps = [":sdk"],
)

cc_library(
    name = "switches",
    hdrs = ["include/geartrain/kit/switches.h"],
    deps = [":sdk"],
)

cc_library(
    name = "templates",
    hdrs = ["include/geartrain/kit/templates.h"],
    deps = [":sdk"],
)

cc_library(
    name = "culprits",
    hdrs = ["include/geartrain/kit/culprits.h"],
    deps = [":status_macros"],
)

cc_library(
    name = "grid",
    hdrs = ["include/geartrain/kit/grid.h"],
    deps = [":types"],
)

cc_library(
    name = "random",
    hdrs = ["include/geartrain/kit/random.h"],
    deps = [":types"],
)

cc_library(
    name = "files",
    srcs = [
        "kit/files.cc",
        "kit/mapping_guard.cc",
    ],
    hdrs = [
        "include/geartrain/kit/files.h",
        "include/geartrain/kit/mapping_guard.h",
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
    srcs = ["kit/files_test.cc"],
    deps = [
        ":files",
        "@libs//:gtest_main",
    ],
)

cc_library(
    name = "ranks",
    srcs = ["kit/globs.cc"],
    hdrs = [
        "include/geartrain/kit/globs.h",
        "include/geartrain/kit/ranks.h",
    ],
    deps = [":sdk"],
)

cc_library(
    name = "expression",
    srcs = ["kit/expression.cc"],
    hdrs = ["include/geartrain/kit/expression.h"],
    deps = [":region"],
)

cc_library(
    name = "region",
    srcs = ["kit/region.cc"],
    hdrs = ["include/geartrain/kit/region.h"],
    deps = [
        ":sdk",
        ":strided_view",
    ],
)

cc_library(
    name = "notation",
    srcs = ["kit/tensor.cc"],
    hdrs = [
        "include/geartrain/kit/refusal.h",
        "include/geartrain/kit/tensor.h",
    ],
    copts = ["-O1"],
    deps = [":sdk"],
)

cc_library(
    name = "axis_splitter",
    srcs = [
        "kit/axis_splitter.cc",
        "kit/routing.cc",
    ],
    hdrs = [
        "include/geartrain/kit/activations.h",
        "include/geartrain/kit/axis_splitter.h",
        "include/geartrain/kit/routing.h",
    ],
    copts = ["-O1"],
    deps = [
        ":index_map",
        ":notation",
        ":ranks",
    ],
)

cc_library(
    name = "backward",
    hdrs = ["include/geartrain/kit/backward.h"],
    deps = [":sdk"],
)

cc_library(
    name = "training_state",
    hdrs = ["include/geartrain/kit/training_state.h"],
    deps = [":notation"],
)

cc_library(
    name = "accelerator",
    srcs = glob(["kit/accelerator/*.cc"]),
    hdrs = glob(["include/geartrain/kit/accelerator/*.h"]),
    copts = ["-O1"],
    linkopts = ["-ldl"],
    deps = [
        ":region",
        ":sdk",
        ":status_macros",
        "@libs//:absl",
    ],
)

cc_library(
    name = "programs",
    hdrs = ["include/geartrain/kit/programs.h"],
)
