# The arena's layout, its check, and the reports on a plan's memory.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//core:__subpackages__"])

cc_library(
    name = "memory",
    srcs = [
        "arena.cc",
        "overlap_check.cc",
        "planner.cc",
        "profile.cc",
    ],
    hdrs = [
        "arena.h",
        "overlap_check.h",
        "planner.h",
        "profile.h",
    ],
    deps = [
        "//core/base",
        "//core/runtime",
    ],
)

cc_library(
    name = "mindspore",
    srcs = ["mindspore.cc"],
    hdrs = ["mindspore.h"],
    # Sanitizers would give messages a layout that the prebuilt library does not have.
    copts = ["-fno-sanitize=all"],
    implementation_deps = ["//core/proto"],
    deps = [":memory"],
)

cc_test(
    name = "memory_test",
    size = "small",
    srcs = [
        "overlap_check_test.cc",
        "planner_test.cc",
    ],
    deps = [
        ":memory",
        "//core/testing:outcome",
    ],
)
