load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "means",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    deps = [
        "//sdk:notation",
        "//sdk:ranks",
        "//sdk:training_state",
        "@libs//:absl",
    ],
)
