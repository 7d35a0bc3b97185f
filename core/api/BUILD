# The C API.

cc_library(
    name = "api",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core:api_header",
        "//core/base",
        "//core/model",
        "//core/plugin",
        "//core/runtime",
        "@libs//:json",
    ],
    alwayslink = True,
)
