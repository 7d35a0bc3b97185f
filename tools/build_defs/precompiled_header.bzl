"""Precompiles a header with the flags that the C++ rules use."""

def _precompile(ctx, header, context, level):
    toolchain = ctx.attr._cc_toolchain[cc_common.CcToolchainInfo]
    features = cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = toolchain,
        requested_features = ctx.features,
    )

    # GCC takes the file in this folder that fits its flags, or else parses the header.
    output = ctx.actions.declare_file("%s.gch/%s" % (header.basename, level), sibling = header)
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        source_file = header.path,
        output_file = output.path,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + ["-" + level],
        system_include_directories = depset(
            transitive = [context.system_includes, context.external_includes],
        ),
        use_pic = True,
    )
    action = {"feature_configuration": features, "action_name": "c++-compile"}
    flags = cc_common.get_memory_inefficient_command_line(variables = variables, **action)
    ctx.actions.run(
        executable = cc_common.get_tool_for_action(**action),
        arguments = ["-x", "c++-header"] + flags,
        inputs = depset([header], transitive = [context.headers, toolchain.all_files]),
        outputs = [output],
        mnemonic = "PrecompileHeader",
        use_default_shell_env = True,
    )
    return output

def _precompiled_header(ctx):
    libraries = cc_common.merge_cc_infos(cc_infos = [dep[CcInfo] for dep in ctx.attr.deps])
    context = libraries.compilation_context
    header = ctx.actions.declare_file("precompiled/" + ctx.file.header.basename)
    ctx.actions.symlink(output = header, target_file = ctx.file.header)
    files = [header] + [_precompile(ctx, header, context, level) for level in ctx.attr.levels]
    own = cc_common.create_compilation_context(headers = depset(files))
    return CcInfo(
        compilation_context = cc_common.merge_compilation_contexts(
            compilation_contexts = [own, context],
        ),
    )

precompiled_header = rule(
    _precompiled_header,
    attrs = {
        "header": attr.label(allow_single_file = [".h"], doc = "Appears under precompiled/."),
        "levels": attr.string_list(doc = "The optimization levels that use it, such as O2."),
        "deps": attr.label_list(providers = [CcInfo], doc = "Their headers; nothing is linked."),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
    },
    fragments = ["cpp"],
    toolchains = ["@bazel_tools//tools/cpp:toolchain_type"],
)
