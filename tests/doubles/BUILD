# What the test doubles of accelerators' libraries share. Nothing here is installed.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "doubles",
    testonly = True,
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = ["-O1"],
    visibility = ["//backends:__subpackages__"],
    deps = [
        "//sdk:elements",
        "@libs//:absl",
    ],
    alwayslink = True,
)

exports_files([
    "accelerator_test.py",
    "double.py",
])
