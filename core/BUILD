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
