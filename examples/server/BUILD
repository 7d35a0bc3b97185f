# This target is for the linters. The tests build the example against an installation.
cc_binary(
    name = "server",
    srcs = ["server.cc"],
    linkopts = ["-pthread"],
    deps = ["//api:shared"],
)

filegroup(
    name = "source",
    srcs = ["server.cc"],
    visibility = ["//tests:__subpackages__"],
)
