exports_files(
    ["operators.md"],
    visibility = ["//plugins/pt2/ops/listing:__pkg__"],
)

filegroup(
    name = "pages",
    srcs = glob(["*.md"]),
    visibility = ["//tests/python:__pkg__"],
)
