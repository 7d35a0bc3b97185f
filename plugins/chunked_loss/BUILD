load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "chunked_loss",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//sdk:notation",
        "//sdk:ranks",
        "@libs//:absl",
    ],
)
