# Reads and writes packed files.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "packed",
    srcs = [
        "layout.h",
        "reader.cc",
        "writer.cc",
    ],
    hdrs = ["packed_file.h"],
    linkopts = ["-pthread"],
    visibility = ["//core:users"],
    deps = [
        "//core/base",
        "//core/ir",
        "//core/text",
        "//sdk:files",
        "@libs//:libdeflate",
    ],
)
