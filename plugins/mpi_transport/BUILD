load("//tools/build_defs:cc.bzl", "cc_library")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

filegroup(
    name = "sources",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//plugins/open_mpi_transport:__pkg__"],
)

# The parts that name the rank at fault. They need no MPI library, and are tested without one.
cc_library(
    name = "diagnosis",
    srcs = [
        "roll_call.cc",
        "watchdog.cc",
    ],
    hdrs = [
        "library.h",
        "roll_call.h",
        "watchdog.h",
    ],
    copts = ["-O1"],
    visibility = [":__subpackages__"],
    deps = [
        "//sdk",
        "@mpi//:headers",
    ],
)

geartrain_plugin(
    name = "mpi_transport",
    srcs = [
        "calls.cc",
        "calls.h",
        "library.cc",
        "transport.cc",
    ],
    copts = ["-O1"],
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    deps = [
        ":diagnosis",
        "@mpi//:headers",
    ],
)
