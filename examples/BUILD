package(default_visibility = [
    "//backends:__subpackages__",
    "//tests:__subpackages__",
])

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
