exports_files(["plugin_exports.lds"])

cc_library(
    name = "sdk",
    hdrs = glob(["geartrain/**/*.h"]),
    includes = ["."],
    visibility = ["//visibility:public"],
)

# The parts of the kit; see docs/plugins.md. The last two need repositories of these usual names.
[
    cc_library(
        name = name,
        srcs = glob(["geartrain/kit/src/%s*.cc" % folder]),
        copts = [
            "-std=c++20",
            "-fvisibility=hidden",
        ],
        linkopts = linkopts,
        linkstatic = True,
        tags = ["manual"],
        visibility = ["//visibility:public"],
        deps = deps,
    )
    for name, folder, linkopts, deps in [
        (
            "kit",
            "",
            [],
            [":sdk"],
        ),
        (
            "accelerator_kit",
            "abseil/",
            [
                "-ldl",
                "-pthread",
            ],
            [
                ":kit",
                "@com_google_absl//absl/functional:function_ref",
                "@com_google_absl//absl/status",
                "@com_google_absl//absl/status:statusor",
                "@com_google_absl//absl/strings",
            ],
        ),
        (
            "elements_kit",
            "eigen/",
            [],
            [
                ":kit",
                "@eigen",
            ],
        ),
    ]
]
