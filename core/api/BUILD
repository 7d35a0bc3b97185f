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
        "//core/verify",
        "@libs//:json",
    ],
    alwayslink = True,
)

cc_test(
    name = "api_test",
    size = "small",
    srcs = [
        "model_test.cc",
        "plugins_test.cc",
        "session_test.cc",
        "verify_test.cc",
    ],
    linkopts = ["-pthread"],
    deps = [
        "//core/testing:outcome",
        "//core/testing:toy_installation",
        "//tests/support:ir_testing",
    ],
)

cc_test(
    name = "allocation_test",
    size = "small",
    srcs = ["allocation_test.cc"],
    deps = [
        "//core/testing:toy_installation",
        "@libs//:gtest_main",
    ],
)
