load("//tools/build_defs:cc.bzl", "cc_binary")

# Prints docs/operators.md.
cc_binary(
    name = "listing",
    srcs = ["listing.cc"],
    deps = [
        "//plugins/pt2:ops",
        "@libs//:absl",
    ],
)

sh_test(
    name = "listing_test",
    size = "small",
    srcs = ["listing_test.sh"],
    args = [
        "$(rootpath :listing)",
        "$(rootpath //docs:operators.md)",
    ],
    data = [
        ":listing",
        "//docs:operators.md",
    ],
)
