# libgeartrain: what users call. Tools see only the targets of this package, and the file formats.

cc_library(
    name = "header",
    hdrs = ["include/geartrain/geartrain.h"],
    includes = ["include"],
    visibility = ["//visibility:public"],
    deps = ["//sdk:types"],
)

filegroup(
    name = "headers",
    srcs = ["include/geartrain/geartrain.h"],
    visibility = ["//:__pkg__"],
)

cc_binary(
    name = "libgeartrain.so",
    linkopts = [
        "-Wl,-z,defs",
        # Plugins are never unloaded, and keep pointers into this library.
        "-Wl,-z,nodelete",
        "-Wl,-soname,libgeartrain.so",
        "-Wl,--version-script=$(location exports.lds)",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        "exports.lds",
        "//api/c_api",
    ],
)

# The C API, linked dynamically.
cc_library(
    name = "shared",
    srcs = ["libgeartrain.so"],
    visibility = ["//visibility:public"],
    deps = [":header"],
)
