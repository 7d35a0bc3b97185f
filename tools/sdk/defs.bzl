"""Builds a geartrain plugin in a workspace that has the installed headers as a repository."""

_EXPORTS = Label("//:plugin_exports.lds")

def geartrain_plugin(name, srcs, manifest = "manifest.textproto", deps = [], copts = [], **kwargs):
    """Declares `name`, which builds the folder <name>/ with lib<name>.so and the manifest.

    Args:
      name: the plugin's name, as in its manifest.
      srcs: its sources.
      manifest: the manifest in this package.
      deps: libraries besides the SDK, such as "@geartrain//:kit".
      copts: compiler options, which follow -std=c++17 for C++ sources, or -std=c++20 with the kit.
      **kwargs: passed on to cc_binary.
    """
    library = "%s/lib%s.so" % (name, name)
    has_cpp = any([not src.endswith((".c", ".h")) for src in srcs])
    standard = "-std=c++20" if any([str(dep).endswith("kit") for dep in deps]) else "-std=c++17"
    native.cc_binary(
        name = library,
        srcs = srcs,
        copts = ([standard] if has_cpp else []) + ["-fvisibility=hidden"] + copts,
        linkshared = True,
        linkopts = ["-Wl,-z,defs", "-Wl,--version-script=$(location %s)" % _EXPORTS],
        deps = deps + [Label("//:sdk"), _EXPORTS],
        **kwargs
    )
    native.genrule(
        name = name + "_manifest",
        srcs = [manifest],
        outs = [name + "/manifest.textproto"],
        cmd = "cp $< $@",
    )
    native.filegroup(name = name, srcs = [library, name + "_manifest"])
