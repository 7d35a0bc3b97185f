load("@mpi//:prefix.bzl", "MPI_PREFIX")
load("@open_mpi//:prefix.bzl", OPEN_MPI_PREFIX = "MPI_PREFIX")
load("@toolchain//:prefix.bzl", "PREFIX", "TARGET")
load(":pytest.bzl", "pytest")

exports_files(["run_pytest.sh"])

filegroup(
    name = "helpers",
    srcs = glob(
        ["*.py"],
        exclude = ["*test.py"],
    ),
    visibility = [
        "//backends:__subpackages__",
        "//tests:__subpackages__",
    ],
)

# Few targets with many files each, because importing PyTorch takes seconds.
pytest(
    name = "import_test",
    srcs = glob(["import_*test.py"]),
)

pytest(
    name = "interface_test",
    srcs = glob(
        ["*_test.py"],
        exclude = [
            "architectures_test.py",
            "compile_*",
            "docs_*",
            "gears_*",
            "gradient_*",
            "hosts_test.py",
            "import_*",
            "page_test.py",
            "pretrained_test.py",
            "ranks_*",
            "training_*",
        ],
    ),
    data = glob(["torch_releases/torch-*"]) + [
        "//api/config:schemas",
        "//api/memory:memory_profile.proto",
        "//core/manifest:manifest.proto",
        "//docs:pages",
        "//examples/plugins:sources",
        "//examples/server:source",
        "//tests/packed",
        "//tests/releases",
    ],
    env = {
        "COMPILER_PREFIX": PREFIX + "/bin/" + TARGET + "-",
        "MPI_PREFIX": MPI_PREFIX,
    },
)

pytest(
    name = "compile_test",
    srcs = glob(["compile_*test.py"]),
)

pytest(
    name = "docs_test",
    srcs = ["docs_test.py"],
    data = [
        "//:CHANGELOG.md",
        "//:README.md",
        "//docs:pages",
    ],
    env = {
        "COMPILER_PREFIX": PREFIX + "/bin/" + TARGET + "-",
        "MPI_PREFIX": MPI_PREFIX,
    },
)

pytest(
    name = "gears_test",
    srcs = glob(["gears_*test.py"]),
    env_inherit = ["GEARTRAIN_SEEDS"],
)

pytest(
    name = "training_test",
    srcs = glob(["training_*test.py"]),
    env = {"MPI_PREFIX": MPI_PREFIX},
    env_inherit = ["GEARTRAIN_SEEDS"],
)

# Importing PyTorch's operator database changes its global settings, so these have their own process.
pytest(
    name = "gradient_sweep_test",
    srcs = ["gradient_sweep_test.py"],
)

# Takes minutes, so it runs only when it is named.
pytest(
    name = "whole_gradient_sweep_test",
    timeout = "eternal",
    srcs = ["gradient_sweep_test.py"],
    env = {"GEARTRAIN_SEEDS": "3"},
    tags = ["manual"],
)

pytest(
    name = "ranks_test",
    srcs = glob(["ranks_*test.py"]),
    env = {
        "COMPILER_PREFIX": PREFIX + "/bin/" + TARGET + "-",
        "MPI_PREFIX": MPI_PREFIX,
        "OPEN_MPI_PREFIX": OPEN_MPI_PREFIX,
    },
)

# Needs root and `ip`, so it runs only when it is named.
pytest(
    name = "hosts_test",
    srcs = ["hosts_test.py"],
    env = {"MPI_PREFIX": MPI_PREFIX},
    env_inherit = ["PATH"],
    tags = [
        "local",
        "manual",
    ],
)

# Needs Chromium on the path, so it runs only when it is named.
pytest(
    name = "page_test",
    srcs = ["page_test.py"],
    tags = [
        "manual",
        "no-sandbox",
    ],
)

# Takes minutes, so it runs only when it is named.
pytest(
    name = "architectures_test",
    srcs = ["architectures_test.py"],
    data = ["//tools/benchmarks:zoo.py"],
    env = {"MPI_PREFIX": MPI_PREFIX},
    tags = ["manual"],
)

# Downloads models, so it runs only when it is named.
pytest(
    name = "pretrained_test",
    srcs = ["pretrained_test.py"],
    data = ["//docs:pages"],
    env_inherit = [
        "HF_ENDPOINT",
        "HF_HOME",
        "HF_HUB_DISABLE_XET",
        "HF_HUB_DOWNLOAD_TIMEOUT",
        "HF_HUB_ETAG_TIMEOUT",
        "HTTPS_PROXY",
        "REQUESTS_CA_BUNDLE",
        "SSL_CERT_FILE",
        "https_proxy",
    ],
    tags = [
        "external",
        "manual",
        "no-sandbox",
    ],
)
