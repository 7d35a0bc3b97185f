# What //:gpu_bundle adds to the Python package.

package(default_visibility = ["//visibility:public"])

filegroup(
    name = "scripts",
    srcs = glob(["*.py"]),
)
