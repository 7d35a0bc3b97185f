load("//tools/build_defs:cc.bzl", "cc_binary", "cc_library", "cc_test")

cc_library(
    name = "tensor_files",
    srcs = [
        "files.cc",
        "tensor.cc",
        "tensor_files.cc",
    ],
    hdrs = [
        "files.h",
        "tensor.h",
        "tensor_files.h",
    ],
    # Nothing here is hot, and the JSON and option parsers take long to optimize.
    copts = ["-O1"],
    visibility = ["//tests/fuzz:__pkg__"],
    deps = [
        "//api/formats",
        "//sdk:elements",
        "//sdk:files",
        "//sdk:status_macros",
        "//sdk:types",
        "//sdk/formats:tensor_file",
        "@libs//:absl",
    ],
)

cc_binary(
    name = "geartrain",
    srcs = [
        "api.cc",
        "api.h",
        "batches.cc",
        "batches.h",
        "bench_command.cc",
        "commands.h",
        "inputs.cc",
        "inputs.h",
        "main.cc",
        "memory_command.cc",
        "overwrites.cc",
        "overwrites.h",
        "pack_command.cc",
        "plugin_commands.cc",
        "progress_bar.cc",
        "progress_bar.h",
        "report_commands.cc",
        "run_command.cc",
        "search_command.cc",
        "text.cc",
        "text.h",
        "train_command.cc",
        "training_log.cc",
        "training_log.h",
        "validation.cc",
        "validation.h",
        "verification.cc",
        "verification.h",
    ],
    copts = ["-O1"],
    linkopts = ["-ldl"],
    visibility = ["//:__pkg__"],
    deps = [
        ":tensor_files",
        "//api:shared",
        "//sdk:elements",
        "//sdk:files",
        "//sdk:random",
        "//sdk:status_macros",
        "@libs//:absl",
        "@libs//:cli11",
        "@libs//:json",
    ],
)

cc_test(
    name = "tensor_files_test",
    size = "small",
    srcs = ["tensor_files_test.cc"],
    copts = ["-O1"],
    deps = [
        ":tensor_files",
        "@libs//:absl",
        "@libs//:gtest_main",
    ],
)
