# The reports on a plan's memory.

load("//tools/build_defs:cc.bzl", "cc_library")
load("//tools/build_defs:proto.bzl", "cc_proto")

package(default_visibility = ["//api:__subpackages__"])

cc_library(
    name = "memory",
    srcs = ["profile.cc"],
    hdrs = ["profile.h"],
    deps = [
        "//core/base",
        "//core/memory",
        "//core/runtime",
    ],
)

cc_library(
    name = "mindspore",
    srcs = ["mindspore.cc"],
    hdrs = ["mindspore.h"],
    # Sanitizers would give messages a layout that the prebuilt library does not have.
    copts = ["-fno-sanitize=all"],
    implementation_deps = [":profile_proto"],
    deps = [":memory"],
)

cc_proto(
    name = "profile_proto",
    srcs = ["memory_profile.proto"],
)

exports_files(
    ["memory_profile.proto"],
    visibility = ["//tests/python:__pkg__"],
)
