# Plugins and helpers for the core's own tests.

package(
    default_testonly = True,
    default_visibility = ["//api:__subpackages__"],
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
        "//api:__subpackages__",
        "//tests/verify:__pkg__",
    ],
    deps = ["//sdk"],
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
        "//api:header",
        "//sdk:plugin_abi",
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
