# Prints and parses the text form of the IR.

load("//tools/build_defs:cc.bzl", "cc_library", "cc_test")

cc_library(
    name = "text",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ) + [
        "elements.h",
        "scanner.h",
        "type_parser.h",
    ],
    hdrs = ["text.h"],
    visibility = ["//core:users"],
    deps = [
        "//core/base",
        "//core/ir",
        "//core/ops",
        "//sdk:elements",
    ],
)

cc_test(
    name = "text_test",
    size = "small",
    srcs = [
        "elements.h",
        "text_test.cc",
    ],
    deps = [
        ":text",
        "//tests/support:outcome",
    ],
)
