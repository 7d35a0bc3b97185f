load("//tools/build_defs:cc.bzl", "cc_test")
load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

geartrain_plugin(
    name = "merge_products",
    srcs = ["merge_products.cc"],
    deps = [
        "//sdk:programs",
        "//sdk:region",
        "//sdk:status_macros",
    ],
)

cc_test(
    name = "merge_products_test",
    size = "small",
    srcs = ["merge_products_test.cc"],
    data = [
        ":merge_products",
        "//backends/reference",
    ],
    deps = [
        "//tests/support:pass_testing",
        "@libs//:absl",
    ],
)
