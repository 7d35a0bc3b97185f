cc_library(
    name = "records",
    hdrs = ["records.h"],
    visibility = ["//api:__subpackages__"],
    deps = [
        "//core/ir",
        "//sdk",
        "//sdk:programs",
    ],
)
