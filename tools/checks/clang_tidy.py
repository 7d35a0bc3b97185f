"""Runs clang-tidy with the compile commands that Bazel would use."""

import concurrent.futures
import json
import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

_OPTIONS_WITH_FOLDER = ("-iquote", "-isystem")


def check(clang_tidy: Path, files: Sequence[str]) -> bool:
    """`files` are relative to the working directory, which is the repository's root."""
    if not files:
        return True
    try:
        flags = _compile_flags(files)
    except subprocess.CalledProcessError as error:
        print(error.stderr)
        return False

    def findings(file: str) -> str:
        if file not in flags:
            return f"{file}: no Bazel target compiles this file\n"
        command = [str(clang_tidy), "--quiet", file, "--", *flags[file]]
        done = subprocess.run(command, capture_output=True, text=True)
        return f"{done.stdout}{file}: {done.stderr or 'failed'}\n" if done.returncode else ""

    passed = True
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for text in pool.map(findings, files):
            print(text, end="", flush=True)
            passed = passed and not text
    return passed


def _output(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def _package_of(file: str) -> str:
    folder = next(folder for folder in Path(file).parents if (folder / "BUILD").exists())
    return f"//{folder}:all"


def _compile_flags(files: Sequence[str]) -> dict[str, list[str]]:
    packages = sorted({_package_of(file) for file in files})
    cc_rules = f"kind('^cc_.* rule', set({' '.join(packages)}))"
    targets = _output("tools/bazel", "query", cc_rules).split()
    # This generates headers, and compiles nothing.
    _output("tools/bazel", "build", "--output_groups=compilation_prerequisites_INTERNAL_", *targets)
    query = f"mnemonic(CppCompile, set({' '.join(targets)}))"
    actions = _output("tools/bazel", "aquery", "--output=jsonproto", "--noinclude_artifacts", query)
    execution_root = Path(_output("tools/bazel", "info", "execution_root"))
    flags = {}
    for action in json.loads(actions).get("actions", []):
        arguments = action["arguments"]
        flags[arguments[arguments.index("-c") + 1]] = _for_clang(arguments, execution_root)
    return flags


def _for_clang(arguments: Sequence[str], execution_root: Path) -> list[str]:
    """Keeps what decides how the code parses, and points Clang at GCC's standard library."""
    compiler = Path(arguments[0])
    toolchain, target = compiler.parents[1], compiler.name.removesuffix("-gcc")
    flags = [
        f"--target={target}",
        f"--gcc-toolchain={toolchain}",
        f"--sysroot={toolchain / target / 'sysroot'}",
        "-w",
        # Otherwise a Highway file includes itself once for every instruction set.
        "-DHWY_COMPILE_ONLY_STATIC",
    ]

    def locate(folder: str) -> Path:
        if folder.startswith("external/"):
            return execution_root.parents[1] / folder
        return execution_root / folder if folder.startswith("bazel-out/") else Path(folder)

    for previous, argument in zip(arguments, arguments[1:], strict=False):
        if previous in _OPTIONS_WITH_FOLDER:
            # Bazel passes the project's public headers as system headers, which are not checked.
            ours = previous == "-isystem" and not locate(argument).is_absolute()
            generated = argument.startswith("bazel-out/")
            option = "-I" if ours else "-isystem" if generated else previous
            flags += [option, str(locate(argument))]
        elif argument.startswith("-I"):
            flags += ["-I", str(locate(argument[2:]))]
        elif re.match(r"-(std=|m|[DU](?!__))", argument):
            flags.append(argument)
    return flags
