load("@torchao//:prefix.bzl", "TORCHAO_PREFIX")
load("//tests/python:pytest.bzl", "pytest")

pytest(
    name = "quantized_files_test",
    srcs = glob(["*_test.py"]),
    env = {"TORCHAO_PREFIX": TORCHAO_PREFIX},
)
