load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "simplify",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    deps = [
        "//support:status_macros",
        "@libs//:absl",
        "@libs//:eigen",
    ],
)
