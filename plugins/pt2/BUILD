load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

# The front end's own code is a small part of a load, so it is built for a short compile.
QUICK = ["-O1"]

cc_library(
    name = "program",
    hdrs = ["file/program.h"],
)

cc_library(
    name = "pickle_scan",
    srcs = ["file/pickle_scan.cc"],
    hdrs = ["file/pickle_scan.h"],
    copts = QUICK,
    visibility = ["//tests/fuzz:__pkg__"],
    deps = ["@libs//:absl"],
)

cc_library(
    name = "file",
    srcs = [
        "file/archive.cc",
        "file/checksums.cc",
        "file/identify.cc",
        "file/program_reader.cc",
        "file/sample_inputs.cc",
        "file/subclass_reader.cc",
    ],
    hdrs = [
        "file/archive.h",
        "file/checksums.h",
        "file/identify.h",
        "file/program_reader.h",
        "file/sample_inputs.h",
        "file/subclass_reader.h",
    ],
    copts = QUICK,
    linkopts = ["-pthread"],
    deps = [
        ":pickle_scan",
        ":program",
        "//sdk",
        "//sdk:status_macros",
        "@libs//:absl",
        "@libs//:libdeflate",
        "@libs//:miniz",
        "@libs//:simdjson",
    ],
)

cc_library(
    name = "trace",
    srcs = glob(
        ["trace/*.cc"],
        exclude = ["trace/*_test.cc"],
    ),
    hdrs = glob(["trace/*.h"]),
    copts = QUICK,
    deps = [
        ":program",
        "//sdk",
        "//sdk:data_sizes",
        "//sdk:notation",
    ],
)

cc_library(
    name = "ops",
    srcs = glob(["ops/*.cc"]),
    hdrs = glob(["ops/*.h"]),
    copts = QUICK,
    visibility = ["//plugins/pt2:__subpackages__"],
    deps = [
        ":trace",
        "@libs//:absl",
    ],
)

geartrain_plugin(
    name = "pt2",
    srcs = [
        "autocast.cc",
        "autocast.h",
        "call_tree.cc",
        "call_tree.h",
        "control_flow.cc",
        "control_flow.h",
        "frontend.cc",
        "function_nodes.cc",
        "function_nodes.h",
        "guards.cc",
        "guards.h",
        "input_strides.cc",
        "input_strides.h",
        "interpreter.cc",
        "interpreter.h",
        "lost_gradients.cc",
        "lost_gradients.h",
        "outline.cc",
        "outline.h",
        "twin_inputs.cc",
        "twin_inputs.h",
        "weights.cc",
        "weights.h",
    ],
    copts = QUICK,
    deps = [
        ":file",
        ":ops",
        ":program",
        ":trace",
        "//sdk:bodies",
        "//sdk:programs",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

cc_test(
    name = "frontend_test",
    size = "small",
    srcs = ["frontend_test.cc"],
    data = [
        ":pt2",
        "//backends/reference",
        "//plugins/specialize",
    ],
    deps = [
        "//tests/support:ir_model",
        "@libs//:absl",
        "@libs//:gtest_main",
        "@libs//:miniz",
    ],
)
