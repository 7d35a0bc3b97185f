load("@toolchain//:prefix.bzl", "PREFIX")

sh_test(
    name = "installation_test",
    size = "small",
    srcs = ["installation_test.sh"],
    data = [
        "//:geartrain",
        "//:install",
        "//examples:digits",
    ],
    env = {"TOOLCHAIN": PREFIX},
)
