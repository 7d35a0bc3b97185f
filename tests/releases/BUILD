# What each release gave its users. These files never change; see docs/compatibility.md.
filegroup(
    name = "releases",
    srcs = glob(["*/**"]),
    visibility = ["//tests:__subpackages__"],
)
