load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

# These targets are for the linters. The tests build each example outside the tree, as a user would.
[
    geartrain_plugin(
        name = manifest.split("/")[0],
        srcs = glob(
            [manifest.split("/")[0] + "/*"],
            exclude = [
                manifest,
                "*/CMakeLists.txt",
            ],
        ),
        manifest = manifest,
        sdk_only = True,
    )
    for manifest in glob(["*/manifest.textproto"])
]

filegroup(
    name = "sources",
    srcs = glob(["*/*"]),
    visibility = ["//tests:__subpackages__"],
)
