# Plugins and helpers for the core's own tests.

package(
    default_testonly = True,
    default_visibility = ["//core:__subpackages__"],
)

# The SDK promises C++17 and the ABI promises C, so these are built that way.
cc_binary(
    name = "libtoy.so",
    srcs = ["toy_plugins.cc"],
    copts = [
        "-std=c++17",
        "-pedantic",
    ],
    linkopts = ["-pthread"],
    linkshared = True,
    visibility = [
        "//core:__subpackages__",
        "//tests/verify:__pkg__",
    ],
    deps = ["//core:sdk"],
)

cc_binary(
    name = "libplain.so",
    srcs = ["plain_plugin.c"],
    copts = [
        "-std=c99",
        "-pedantic",
    ],
    linkshared = True,
    deps = [
        "//core:api_header",
        "//core:plugin_abi",
    ],
)

cc_library(
    name = "toy_installation",
    srcs = ["toy_installation.cc"],
    hdrs = ["toy_installation.h"],
    data = [
        "libplain.so",
        "libtoy.so",
    ],
    deps = ["//tests/support:ir_model"],
)

cc_library(
    name = "outcome",
    hdrs = ["outcome.h"],
    deps = [
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
