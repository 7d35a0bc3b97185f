"""Runs Python test files against the built package, beside PyTorch."""

def pytest(name, srcs, data = [], tags = [], **kwargs):
    """Declares one test that runs all of `srcs` in one process.

    Args:
      name: the test's name.
      srcs: the test files. They may import their package's other files, and this one's.
      data: other files that they read.
      tags: tags besides "python".
      **kwargs: passed on to sh_test.
    """
    native.sh_test(
        name = name,
        size = "large",
        srcs = ["//tests/python:run_pytest.sh"],
        args = ["$(rootpath %s)" % file for file in srcs],
        data = srcs + data + native.glob(["*.py"], exclude = ["*test.py"]) + [
            "//:pyproject.toml",
            "//:python_package",
            "//examples:digits",
            "//examples:scripts",
            "//tests/python:helpers",
            "@pytorch//:python",
        ],
        tags = ["python"] + tags,
        **kwargs
    )
