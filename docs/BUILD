exports_files(
    [
        "ir.md",
        "operators.md",
    ],
    visibility = [
        "//plugins/pt2/ops/listing:__pkg__",
        "//tests/python:__pkg__",
    ],
)
