# The arena's layout, and its check.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

package(default_visibility = ["//core:users"])

cc_library(
    name = "memory",
    srcs = [
        "arena.cc",
        "overlap_check.cc",
        "planner.cc",
    ],
    hdrs = [
        "arena.h",
        "overlap_check.h",
        "planner.h",
    ],
    deps = [
        "//core/base",
        "//core/runtime",
    ],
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
        "//tests/support:outcome",
    ],
)
