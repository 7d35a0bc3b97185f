# What the tests of the core, the passes and the back ends share.

load("//tools/build_defs:cc.bzl", "cc_library")

package(
    default_testonly = True,
    default_visibility = ["//:__subpackages__"],
)

cc_library(
    name = "ir_model",
    srcs = ["ir_model.cc"],
    hdrs = ["ir_model.h"],
    deps = [
        "//api:shared",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)

cc_library(
    name = "ir_testing",
    srcs = ["ir_testing.cc"],
    hdrs = ["ir_testing.h"],
    deps = [
        ":ir_model",
        "//api:shared",
        "//sdk:elements",
        "//sdk:status_macros",
        "@libs//:absl",
        "@libs//:gtest_main",
        "@libs//:json",
    ],
)

cc_library(
    name = "pass_testing",
    srcs = ["pass_testing.cc"],
    hdrs = ["pass_testing.h"],
    deps = [
        ":ir_model",
        ":ir_testing",
        "//api:shared",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)

cc_library(
    name = "outcome",
    hdrs = ["outcome.h"],
    deps = [
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
