workspace(name = "geartrain")

load("//third_party:cuda.bzl", "cuda_repository")
load("//third_party:cudnn.bzl", "cudnn_repository")
load("//third_party:mpi.bzl", "mpi_repository")
load("//third_party:python.bzl", "python_repositories")
load("//third_party:repositories.bzl", "geartrain_repositories")

geartrain_repositories()

python_repositories()

mpi_repository(
    name = "mpi",
    headers = [
        "mpi.h",
        "mpi_proto.h",
    ],
)

mpi_repository(
    name = "open_mpi",
    headers = [
        "mpi.h",
        "mpi_portable_platform.h",
    ],
)

cuda_repository(name = "cuda")

cudnn_repository(name = "cudnn")
