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
        "//sdk:attention",
        "//sdk:notation",
        "//sdk:status_macros",
        "@libs//:absl",
    ],
)
