"""Runs clang-tidy with the compile commands that Bazel would use."""

import concurrent.futures
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import batches

_OPTIONS_WITH_FOLDER = ("-iquote", "-isystem")
_COMMON_HEADERS = ["-include", "tools/build_defs/common_headers.h"]


def check(clang_tidy: Path, files: Sequence[str]) -> bool:
    """`files` are relative to the working directory, which is the repository's root."""
    if not files:
        return True
    with tempfile.TemporaryDirectory() as scratch:
        try:
            flags = _compile_flags(files)
            files = _without_skipped(files, flags)
            _precompile(clang_tidy.with_name("clang-22"), flags, f"{scratch}/common.pch")
        except subprocess.CalledProcessError as error:
            print(error.stderr)
            return False
        return _check_all(clang_tidy, files, flags, Path(scratch))


def _without_skipped(files: Sequence[str], flags: dict[str, list[str]]) -> list[str]:
    """Without NVIDIA's toolkit, Bazel compiles none of the files that need its headers."""
    labels = _output("tools/bazel", "query", "labels(srcs, attr(tags, toolkit, //backends/...))")
    needing = {label.removeprefix("//").replace(":", "/") for label in labels.split()}
    skipped = sorted(needing.intersection(files).difference(flags))
    for file in skipped:
        print(f"{file}: skipped without the CUDA toolkit")
    return [file for file in files if file not in skipped]


def _precompile(clang: Path, flags: dict[str, list[str]], output: str) -> None:
    """Parses the common headers once, and points the flags that include them at the result."""
    users = [each for each in flags.values() if each[-2:] == _COMMON_HEADERS]
    if not users:
        return
    # A file may define more macros than the header was parsed with, but not fewer.
    plainest = min(users, key=lambda each: sum(flag.startswith("-D") for flag in each))
    as_header = ["-fpch-instantiate-templates", "-x", "c++-header", _COMMON_HEADERS[1]]
    _output(str(clang), *plainest[:-2], *as_header, "-o", output)
    for each in users:
        each[-2:] = ["-include-pch", output]


def _batches(files: Sequence[str], flags: dict[str, list[str]]) -> list[list[str]]:
    """Only files with the precompiled headers are joined: the others set macros and pragmas."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for file in files:
        joins = "-include-pch" in flags.get(file, [])
        key = (str(Path(file).parent), *sorted(set(flags[file]))) if joins else (file,)
        alike.setdefault(key, []).append(file)
    return [batch for group in alike.values() for batch in batches.split(group)]


def _check_all(
    clang_tidy: Path, files: Sequence[str], flags: dict[str, list[str]], scratch: Path
) -> bool:
    def findings(file: str, its_flags: list[str] | None) -> str:
        if its_flags is None:
            return f"{file}: no Bazel target compiles this file\n"
        command = [str(clang_tidy), "--quiet", "--config-file=.clang-tidy", file, "--", *its_flags]
        done = subprocess.run(command, capture_output=True, text=True)
        return f"{done.stdout}{file}: {done.stderr or 'failed'}\n" if done.returncode else ""

    def findings_of_batch(batch: list[str]) -> str:
        if len(batch) > 1:
            joined = scratch / batch[0].replace("/", "-")
            joined.write_text(batches.join(batch))
            if not findings(str(joined), flags[batch[0]]):
                return ""
            # The fault may come from joining them, so each file has the last word.
            print(f"checking one by one: {' '.join(batch)}", flush=True)
        return "".join(findings(file, flags.get(file)) for file in batch)

    passed = True
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for text in pool.map(findings_of_batch, _batches(files, flags)):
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
    # Some headers are generated.
    headers = r'filter("\.(h|inc)$", kind("generated file", //...:*))'
    _output("tools/bazel", "build", *_output("tools/bazel", "query", headers).split())
    query = f"mnemonic(CppCompile, set({' '.join(targets)}))"
    options = "--output=jsonproto", "--noinclude_artifacts", "--skip_incompatible_explicit_targets"
    actions = _output("tools/bazel", "aquery", *options, query)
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
    return flags + _COMMON_HEADERS if "-include" in arguments else flags
