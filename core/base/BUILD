# Errors, logging and memory.

cc_library(
    name = "base",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core:plugin_abi",
        "//support:status_macros",
        "@libs//:absl",
    ],
)
