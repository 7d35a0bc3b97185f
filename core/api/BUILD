# The C API.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

genrule(
    name = "memory_page",
    srcs = ["memory_page.html"],
    outs = ["memory_page.inc"],
    cmd = "{ printf 'R\"page('; cat $<; printf ')page\"'; } >$@",
)

cc_library(
    name = "api",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    # Reports are not hot, and the JSON library takes long to optimize.
    copts = ["-O1"],
    textual_hdrs = ["memory_page.inc"],
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core:api_header",
        "//core/base",
        "//core/gears",
        "//core/memory:mindspore",
        "//core/model",
        "//core/plugin",
        "//core/runtime",
        "//core/selftest",
        "//core/text",
        "//core/train",
        "//core/verify",
        "@libs//:json",
    ],
    alwayslink = True,
)

cc_test(
    name = "api_test",
    size = "small",
    srcs = [
        "abi_test.cc",
        "cancel_test.cc",
        "gears_test.cc",
        "model_test.cc",
        "plugins_test.cc",
        "session_test.cc",
        "verify_test.cc",
    ],
    linkopts = ["-pthread"],
    deps = [
        "//core:plugin_abi",
        "//core/testing:outcome",
        "//core/testing:toy_installation",
        "//tests/support:ir_testing",
    ],
)

cc_test(
    name = "allocation_test",
    size = "small",
    srcs = ["allocation_test.cc"],
    data = [
        "//plugins/gears",
        "//plugins/rows",
    ],
    deps = [
        "//core/testing:toy_installation",
        "@libs//:gtest_main",
    ],
)
