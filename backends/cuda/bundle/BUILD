# What //:gpu_bundle adds to the Python package.

package(default_visibility = ["//visibility:public"])

filegroup(
    name = "scripts",
    srcs = glob(["*.py"]),
)

# For Python 3.12 and later. It takes precedence over _native.so.
cc_binary(
    name = "_native.abi3.so",
    srcs = ["//tools/python:sources"],
    linkopts = ["-Wl,--version-script=$(location //tools/python:exports.lds)"],
    linkshared = True,
    tags = ["manual"],
    deps = [
        "//api:shared",
        "//tools/python:exports.lds",
        "@libs//:dlpack",
        "@python_stable//:nanobind",
    ],
)
