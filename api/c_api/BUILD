# The C API.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

genrule(
    name = "memory_page",
    srcs = ["memory_page.html"],
    outs = ["memory_page.inc"],
    cmd = "{ printf 'R\"page('; cat $<; printf ')page\"'; } >$@",
)

cc_library(
    name = "c_api",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    # Reports are not hot, and the JSON library takes long to optimize.
    copts = ["-O1"],
    textual_hdrs = ["memory_page.inc"],
    visibility = ["//api:__subpackages__"],
    deps = [
        "//api:header",
        "//api/gears",
        "//api/layouts",
        "//api/memory:mindspore",
        "//api/model",
        "//api/pack",
        "//api/selftest",
        "//api/train",
        "//api/verify",
        "//core/base",
        "//core/packed",
        "//core/plugin",
        "//core/runtime",
        "//core/text",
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
        "manifests_test.cc",
        "model_test.cc",
        "plugins_test.cc",
        "session_test.cc",
        "verify_test.cc",
    ],
    linkopts = ["-pthread"],
    deps = [
        "//api/testing:toy_installation",
        "//sdk:plugin_abi",
        "//tests/support:ir_testing",
        "//tests/support:outcome",
    ],
)

cc_test(
    name = "allocation_test",
    size = "small",
    srcs = ["allocation_test.cc"],
    data = [
        "//plugins/data_sizes",
        "//plugins/gears",
        "//plugins/rows",
        "//plugins/torchvision",
    ],
    deps = [
        "//api/testing:toy_installation",
        "@libs//:gtest_main",
    ],
)
