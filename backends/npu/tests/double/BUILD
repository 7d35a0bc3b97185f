# One library that stands in for CANN's runtime, its operators and HCCL, as on an Atlas A2. It
# follows Huawei's documentation and shares no declaration with the back end.

load("//tools/build_defs:cc.bzl", "cc_binary")

cc_binary(
    name = "libcann_double.so",
    testonly = True,
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    linkshared = True,
    visibility = ["//backends/npu/tests:__pkg__"],
    deps = [
        "//tests/doubles",
        "@libs//:absl",
    ],
)
