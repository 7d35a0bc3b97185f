load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "autodiff",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    copts = ["-O1"],
    deps = [
        "//plugins/decompose:composites",
        "//support:attention",
        "//support:status_macros",
        "//support/notation",
        "@libs//:absl",
    ],
)
