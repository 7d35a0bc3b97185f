# Reads configurations and manifests. Their Protobuf messages go no further than this package.

load("//tools/build_defs:cc.bzl", "cc_library")

cc_library(
    name = "config",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ) + [
        "gear_rule_reader.h",
        "json_faults.h",
        "proto_text.h",
        "training_config.h",
    ],
    hdrs = [
        "config.h",
        "gear_rule.h",
        "manifest.h",
        "rank_config.h",
        "setting.h",
    ],
    # Sanitizers would give messages a layout that the prebuilt library does not have.
    copts = ["-fno-sanitize=all"],
    implementation_deps = ["//core/proto"],
    visibility = ["//core:__subpackages__"],
    deps = ["//core/base"],
)
