# The MPI transport again, with the headers of Open MPI, whose binary interface is another.

load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "open_mpi_transport",
    srcs = ["//plugins/mpi_transport:sources"],
    copts = ["-O1"],
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    local_defines = ['GT_TRANSPORT_NAME=\\"open_mpi_transport\\"'],
    deps = ["@open_mpi//:headers"],
)
