# A loaded model, which joins the compiler and the runtime.

cc_library(
    name = "model",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-pthread"],
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core/base",
        "//core/compile",
        "//core/gears",
        "//core/memory",
        "//core/runtime",
        "//core/text",
    ],
)
