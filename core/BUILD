# The public targets of the core. Plugins, back ends and tools see nothing else of it.

cc_library(
    name = "types",
    hdrs = ["include/geartrain/types.h"],
    includes = ["include"],
    visibility = ["//visibility:public"],
)

cc_library(
    name = "api_header",
    hdrs = ["include/geartrain/geartrain.h"],
    visibility = ["//visibility:public"],
    deps = [":types"],
)

cc_library(
    name = "plugin_abi",
    hdrs = ["include/geartrain/plugin_abi.h"],
    visibility = ["//visibility:public"],
    deps = [":types"],
)

cc_library(
    name = "sdk",
    hdrs = glob(["include/geartrain/sdk/*.h"]),
    visibility = ["//visibility:public"],
    deps = [":plugin_abi"],
)

filegroup(
    name = "public_headers",
    srcs = glob(["include/**/*.h"]),
    visibility = ["//visibility:public"],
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
        "//core/api",
    ],
)

# The C API, linked dynamically.
cc_library(
    name = "shared",
    srcs = ["libgeartrain.so"],
    visibility = ["//visibility:public"],
    deps = [":api_header"],
)
