"""Lays out built files as an installation: real copies that find each other by relative paths."""

load("@libs//:prefix.bzl", "LIBRARIES")
load("@toolchain//:prefix.bzl", "PREFIX")

def _installed_tree(ctx):
    tree = ctx.actions.declare_directory(ctx.label.name)
    pairs = []
    for target, folder in ctx.attr.contents.items():
        for file in target.files.to_list():
            # Headers keep their folders below include/, and modules theirs in the package.
            name = file.path.partition("/include/")[2] or file.path.partition("python/geartrain/")[2] or file.basename
            pairs.append("%s=%s/%s" % (file.path, folder, name))
    ctx.actions.run(
        executable = ctx.file._script,
        arguments = [PREFIX, LIBRARIES, tree.path + "/" + ctx.attr.root] + pairs,
        inputs = ctx.files.contents,
        outputs = [tree],
        mnemonic = "Install",
        use_default_shell_env = True,
    )
    return DefaultInfo(files = depset([tree]), runfiles = ctx.runfiles([tree]))

installed_tree = rule(
    _installed_tree,
    attrs = {
        "contents": attr.label_keyed_string_dict(allow_files = True, doc = "Each target's folder."),
        "root": attr.string(default = ".", doc = "The installation's folder inside the output."),
        "_script": attr.label(default = ":install.sh", allow_single_file = True),
    },
)
