# Reads configurations and manifests. Protobuf goes no further than this package.

cc_library(
    name = "config",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ) + ["proto_text.h"],
    hdrs = [
        "config.h",
        "manifest.h",
    ],
    # Sanitizers would give messages a layout that the prebuilt library does not have.
    copts = ["-fno-sanitize=all"],
    implementation_deps = ["//core/proto"],
    visibility = ["//core:__subpackages__"],
    deps = ["//core/base"],
)
