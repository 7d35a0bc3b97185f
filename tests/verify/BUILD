sh_test(
    name = "verify_test",
    size = "small",
    srcs = ["verify_test.sh"],
    data = [
        "//:install",
        "//core/testing:libtoy.so",
        "//examples:digits",
    ],
)
