sh_test(
    name = "verify_test",
    size = "small",
    srcs = ["verify_test.sh"],
    data = [
        "//:install",
        "//api/testing:libtoy.so",
        "//examples:digits",
    ],
)
