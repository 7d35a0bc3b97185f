exports_files(["plugin_exports.lds"])

cc_library(
    name = "sdk",
    hdrs = glob(["geartrain/**/*.h"]),
    includes = ["."],
    visibility = ["//visibility:public"],
)
