# The parsers under libFuzzer, which tests/fuzz/run builds and starts.

load("//tools/build_defs:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_testonly = True)

cc_library(
    name = "parsers",
    srcs = ["parsers.cc"],
    hdrs = ["parsers.h"],
    copts = ["-O1"],
    data = [
        "corpus/program/accepted-guarded",
        "//examples:digits",
        "//plugins/pt2",
    ],
    deps = [
        "//api/formats",
        "//plugins/pt2:pickle_scan",
        "//sdk/formats:tensor_file",
        "//tests/support:ir_model",
        "//tools/cli:tensor_files",
        "@libs//:absl",
        "@libs//:miniz",
    ],
)

cc_library(
    name = "entry",
    srcs = ["entry.cc"],
    deps = [":parsers"],
    alwayslink = True,
)

cc_binary(
    name = "fuzzer",
    linkopts = [
        "-fsanitize=fuzzer",
        "-rdynamic",
    ],
    tags = ["manual"],
    deps = [":entry"],
)

cc_test(
    name = "corpus_test",
    size = "small",
    srcs = ["corpus_test.cc"],
    data = glob(["corpus/**"]),
    deps = [
        ":parsers",
        "@libs//:gtest_main",
    ],
)
