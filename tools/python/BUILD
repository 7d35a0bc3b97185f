load("@toolchain//:prefix.bzl", "MACHINE")

# nanobind reaches the stable ABI from Python 3.12 on, so 3.11 has an extension of its own, which
# it prefers by its name. The interpreter supplies Python's symbols, so neither links libpython.
EXTENSIONS = {
    "_native.abi3.so": "@python_stable//:nanobind",
    "_native.cpython-311-%s-linux-gnu.so" % MACHINE: "@python//:nanobind",
}

[
    cc_binary(
        name = name,
        srcs = glob([
            "*.cc",
            "*.h",
        ]),
        linkopts = ["-Wl,--version-script=$(location exports.lds)"],
        linkshared = True,
        deps = [
            "exports.lds",
            nanobind,
            "//api:shared",
            "@libs//:dlpack",
        ],
    )
    for name, nanobind in EXTENSIONS.items()
]

filegroup(
    name = "package",
    srcs = EXTENSIONS.keys() + ["geartrain/py.typed"] + glob([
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
