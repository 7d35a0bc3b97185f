# What lets pkg-config, CMake and other Bazel workspaces build against an installation.

package(default_visibility = ["//:__pkg__"])

filegroup(
    name = "pkg_config",
    srcs = ["geartrain.pc"],
)

genrule(
    name = "repository_files",
    srcs = ["sdk.BUILD"],
    outs = [
        "repository/BUILD.bazel",
        "repository/MODULE.bazel",
        "repository/WORKSPACE.bazel",
    ],
    cmd = "cd $(RULEDIR)/repository && cp $$OLDPWD/$< BUILD.bazel && touch WORKSPACE.bazel && " +
          "echo 'module(name = \"geartrain\")' >MODULE.bazel",
)

filegroup(
    name = "bazel",
    srcs = [
        "defs.bzl",
        ":repository_files",
        "//tools/build_defs:plugin_exports.lds",
    ],
)

filegroup(
    name = "cmake",
    srcs = [
        "geartrain-config.cmake",
        "geartrain-config-version.cmake",
        "//tools/build_defs:plugin_exports.lds",
    ],
)
