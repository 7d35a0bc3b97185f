# The schemas of the configuration, of plugins' manifests and of memory profiles.

SCHEMAS = [
    "config",
    "manifest",
    "memory_profile",
]

genrule(
    name = "generate",
    srcs = [schema + ".proto" for schema in SCHEMAS],
    outs = [schema + suffix for schema in SCHEMAS for suffix in [
        ".pb.cc",
        ".pb.h",
    ]],
    cmd = "$(location @libs//:bin/protoc) --proto_path=. --cpp_out=$(GENDIR) $(SRCS)",
    tools = ["@libs//:bin/protoc"],
)

cc_library(
    name = "proto",
    srcs = [schema + ".pb.cc" for schema in SCHEMAS],
    hdrs = [schema + ".pb.h" for schema in SCHEMAS],
    # Sanitizers would give messages a layout that the prebuilt library does not have.
    copts = [
        "-fno-sanitize=all",
        "-w",
    ],
    visibility = [
        "//core/config:__pkg__",
        "//core/memory:__pkg__",
    ],
    deps = ["@libs//:protobuf"],
)

filegroup(
    name = "schemas",
    srcs = glob(["*.proto"]),
    visibility = ["//tests/python:__pkg__"],
)
