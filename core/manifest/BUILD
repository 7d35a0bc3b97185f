# Reads plugins' manifests.

load("//tools/build_defs:cc.bzl", "cc_library")
load("//tools/build_defs:proto.bzl", "cc_proto")

package(default_visibility = ["//core:users"])

cc_library(
    name = "manifest",
    srcs = [
        "key.cc",
        "manifest.cc",
    ],
    hdrs = [
        "key.h",
        "manifest.h",
        "settings.h",
    ],
    # Sanitizers would give messages a layout that the prebuilt library does not have.
    copts = ["-fno-sanitize=all"],
    implementation_deps = [
        ":manifest_proto",
        ":proto_text",
    ],
    deps = ["//core/base"],
)

cc_library(
    name = "proto_text",
    srcs = ["proto_text.cc"],
    hdrs = ["proto_text.h"],
    copts = ["-fno-sanitize=all"],
    deps = [
        "//core/base",
        "@libs//:protobuf",
    ],
)

cc_proto(
    name = "manifest_proto",
    srcs = ["manifest.proto"],
)

exports_files(
    ["manifest.proto"],
    visibility = ["//tests/python:__pkg__"],
)
