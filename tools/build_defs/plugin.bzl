"""Builds a plugin: one library with one exported symbol, beside its manifest."""

load(":cc.bzl", "cc_binary")

_EXPORTS = Label("//tools/build_defs:plugin_exports.lds")

def geartrain_plugin(name, srcs = [], deps = [], linkopts = [], manifest = "manifest.textproto", library = None, sdk_only = False, **kwargs):
    """Declares lib<name>.so, and `name`, which holds the library and the manifest.

    Args:
      name: the plugin's name, as in its manifest.
      srcs: its sources, which include the file with the static registrar.
      deps: libraries besides the SDK.
      linkopts: further options for the linker.
      manifest: the manifest in this package.
      library: the file, if it is not lib<name>.so.
      sdk_only: whether to go without the precompiled headers, which bring Abseil.
      **kwargs: passed on to cc_binary.
    """
    library = library or "lib%s.so" % name
    binary = native.cc_binary if sdk_only else cc_binary
    binary(
        name = library,
        srcs = srcs,
        linkshared = True,
        linkopts = ["-Wl,-z,defs", "-Wl,--version-script=$(location %s)" % _EXPORTS] + linkopts,
        deps = deps + [Label("//sdk"), _EXPORTS],
        **kwargs
    )
    native.filegroup(
        name = name,
        testonly = kwargs.get("testonly", False),
        srcs = [library, manifest],
        visibility = ["//visibility:public"],
    )
