# The interpreter supplies Python's symbols, so the extension links no libpython.
exports_files(["exports.lds"])

filegroup(
    name = "sources",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//backends/cuda/bundle:__pkg__"],
)

cc_binary(
    name = "_native.so",
    srcs = [":sources"],
    linkopts = ["-Wl,--version-script=$(location exports.lds)"],
    linkshared = True,
    deps = [
        "exports.lds",
        "//api:shared",
        "@libs//:dlpack",
        "@python//:nanobind",
    ],
)

filegroup(
    name = "package",
    srcs = [
        "_native.so",
        "geartrain/py.typed",
    ] + glob([
        "geartrain/**/*.py",
        "geartrain/*.pyi",
    ]),
    visibility = ["//:__pkg__"],
)

# Lets PyTorch find its back end on PYTHONPATH. A wheel has fuller metadata.
filegroup(
    name = "metadata",
    srcs = glob(["dist-info/*"]),
    visibility = ["//:__pkg__"],
)
