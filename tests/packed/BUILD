# A packed file of each format version, which must go on loading. pack_test.py says what they hold.
filegroup(
    name = "packed",
    srcs = glob(["*.gt"]),
    visibility = ["//tests/python:__pkg__"],
)
