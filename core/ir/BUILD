# Sizes, types, buffers and the graph.

cc_library(
    name = "ir",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:__subpackages__"],
    deps = ["//core/base"],
)
