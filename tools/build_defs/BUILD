load(":precompiled_header.bzl", "precompiled_header")

package(default_visibility = ["//visibility:public"])

exports_files([
    "install.sh",
    "launch.sh",
    "plugin_exports.lds",
])

precompiled_header(
    name = "common_headers",
    header = "common_headers.h",
    levels = [
        "O1",
        "O2",
    ],
    deps = ["@libs//:absl"],
)

config_setting(
    name = "plain_headers",
    define_values = {"headers": "plain"},
)
