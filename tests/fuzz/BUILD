# The parsers under libFuzzer, which tests/fuzz/run builds and starts.

load("//tools/build_defs:cc.bzl", "cc_binary", "cc_library", "cc_test")

package(default_testonly = True)

cc_library(
    name = "parsers",
    srcs = [
        "parsers.cc",
        "stored_files.cc",
        "stored_files.h",
    ],
    hdrs = ["parsers.h"],
    copts = ["-O1"],
    data = [
        "corpus/program/accepted-guarded",
        "//backends/reference",
        "//examples:digits",
        "//plugins/autodiff",
        "//plugins/decompose",
        "//plugins/optimizer",
        "//plugins/pt2",
        "//plugins/simplify",
        "//plugins/specialize",
        "//tests/releases",
    ],
    deps = [
        "//api/formats",
        "//plugins/pt2:pickle_scan",
        "//sdk:status_macros",
        "//sdk/formats:tensor_file",
        "//tests/support:ir_model",
        "//tools/cli:tensor_files",
        "@libs//:absl",
        "@libs//:libdeflate",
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
