# From a file to a plan: import, passes, lowering and the memory plan.

cc_library(
    name = "compile",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    visibility = ["//core:__subpackages__"],
    deps = [
        "//core:api_header",
        "//core/base",
        "//core/config",
        "//core/ir",
        "//core/ops",
        "//core/plugin",
        "//core/runtime",
        "//core/text",
    ],
)

cc_test(
    name = "compile_test",
    size = "small",
    srcs = [
        "memory_planner_test.cc",
        "traffic_test.cc",
    ],
    deps = [
        ":compile",
        "//core/text",
        "@libs//:gtest_main",
    ],
)
