# One library that stands in for the driver, NVRTC, cuBLASLt, cuDNN and NCCL.

load("@cuda//:toolkit.bzl", "NEEDS_TOOLKIT")
load("//tools/build_defs:cc.bzl", "cc_binary")

package(default_visibility = ["//backends/cuda/tests:__pkg__"])

exports_files(["shim.cu"])

cc_binary(
    name = "libcuda_double.so",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = [
        "-O1",
        "-fvisibility=default",
    ],
    linkshared = True,
    tags = ["toolkit"],
    target_compatible_with = NEEDS_TOOLKIT,
    deps = [
        "//tests/doubles",
        "@cuda//:headers",
        "@libs//:absl",
    ],
)
