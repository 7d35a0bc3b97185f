load("//tools/build_defs:install.bzl", "installed_tree")

package(default_visibility = ["//visibility:public"])

exports_files([
    "CHANGELOG.md",
    "README.md",
    "pyproject.toml",
])

filegroup(
    name = "notices",
    srcs = [
        "LICENSE",
        "NOTICE",
    ],
)

# Every folder in plugins/ and backends/ is a plugin, and is installed.
INSTALLATION = {
    ":notices": "share/geartrain",
    "//third_party:licenses": "share/geartrain/licenses",
    "//tools/sdk:pkg_config": "lib/pkgconfig",
    "//api:libgeartrain.so": "lib",
    "//api:headers": "include",
    "//sdk:headers": "include",
    "//sdk:kit_sources": "include/geartrain/kit/src",
    "//sdk:kit_sources_for_abseil": "include/geartrain/kit/src/abseil",
    "//sdk:kit_sources_for_eigen": "include/geartrain/kit/src/eigen",
    "//tools/cli:geartrain": "bin",
    "//tools/sdk:bazel": "include",
    "//tools/sdk:cmake": "lib/cmake/geartrain",
} | {
    "//" + folder: "lib/geartrain/plugins/" + folder.split("/")[1]
    for folder in subpackages(include = [
        "backends/*",
        "plugins/*",
    ])
}

installed_tree(
    name = "install",
    contents = INSTALLATION,
)

genrule(
    name = "tarball",
    srcs = [":install"],
    outs = ["geartrain.tar.gz"],
    cmd = "tar --create --gzip --dereference --sort=name --mtime=2000-01-01 --mode=u+w " +
          "--owner=0 --group=0 --numeric-owner --transform=s/^install/geartrain/ " +
          "--file=$@ --directory=$$(dirname $<) install",
)

# A folder for PYTHONPATH. The package holds a whole installation.
installed_tree(
    name = "python_package",
    contents = INSTALLATION | {
        "//tools/python:metadata": "../geartrain.dist-info",
        "//tools/python:package": ".",
    },
    root = "geartrain",
)

# To copy to a machine with a GPU; see docs/cuda.md.
installed_tree(
    name = "gpu_bundle",
    contents = INSTALLATION | {
        "//backends/cuda/bundle:scripts": "..",
        "//tools/python:metadata": "../geartrain.dist-info",
        "//tools/python:package": ".",
    },
    root = "geartrain",
    tags = ["manual"],
)

sh_binary(
    name = "geartrain",
    srcs = ["//tools/build_defs:launch.sh"],
    data = [":install"],
)
