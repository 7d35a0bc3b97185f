load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "mpi_transport",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    copts = ["-O1"],
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    deps = [
        "@mpi//:headers",
    ],
)
