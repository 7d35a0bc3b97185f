load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "torchvision",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    # GCC 12 takes the copy of an attribute's one integer for an overflow.
    copts = ["-Wno-stringop-overflow"],
    deps = [
        "//sdk:bodies",
        "//sdk:notation",
    ],
)
