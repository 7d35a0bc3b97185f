package(default_visibility = ["//tests:__subpackages__"])

filegroup(
    name = "digits",
    srcs = [
        "digits.npy",
        "digits.pt2",
    ],
)

filegroup(
    name = "scripts",
    srcs = glob(["*.py"]),
)
