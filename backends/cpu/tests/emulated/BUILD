load("//tools/build_defs:plugin.bzl", "geartrain_plugin")

# The back end as it is on a processor with bfloat16 products, whose one instruction is emulated.
geartrain_plugin(
    name = "cpu",
    testonly = True,
    deps = [
        "//backends/cpu:backend",
        "//backends/cpu/kernels:emulated_pairs",
    ],
)

genrule(
    name = "manifest",
    srcs = ["//backends/cpu:manifest.textproto"],
    outs = ["manifest.textproto"],
    cmd = "cp $< $@",
)
