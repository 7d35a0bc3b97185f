load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

# This target is for the linters.
geartrain_plugin(
    name = "with_kit",
    testonly = True,
    srcs = ["with_kit.cc"],
    deps = [
        "//sdk:bodies",
        "//sdk:expression",
        "//sdk:index_map",
        "//sdk:notation",
        "//sdk:ranks",
    ],
)
