exports_files(
    ["operators.md"],
    visibility = ["//plugins/pt2/ops/listing:__pkg__"],
)
