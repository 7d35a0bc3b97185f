# Reads configurations. Their Protobuf messages go no further than this package.

load("//tools/build_defs:cc.bzl", "cc_library")
load("//tools/build_defs:proto.bzl", "cc_proto")

PUBLIC_HEADERS = [
    "config.h",
    "gear_rule.h",
    "given_keys.h",
    "rank_config.h",
]

cc_library(
    name = "config",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = PUBLIC_HEADERS,
    ),
    hdrs = PUBLIC_HEADERS,
    # Sanitizers would give messages a layout that the prebuilt library does not have.
    copts = ["-fno-sanitize=all"],
    implementation_deps = [
        ":config_proto",
        "//core/manifest:proto_text",
    ],
    visibility = ["//api:__subpackages__"],
    deps = [
        "//core/base",
        "//core/manifest",
        "//core/plugin",
    ],
)

cc_proto(
    name = "config_proto",
    srcs = glob(["*.proto"]),
)

filegroup(
    name = "schemas",
    srcs = glob(["*.proto"]),
    visibility = ["//tests/python:__pkg__"],
)
