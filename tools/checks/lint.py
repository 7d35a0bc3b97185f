"""Runs clang-format, buildifier, ruff, mypy and clang-tidy, and exits with 1 if any objects."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import clang_tidy

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(sys.executable).parent


def source_files(paths: Sequence[Path]) -> list[str]:
    """Files that git tracks or would, relative to the root, except what releases have stored."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    command += [*map(str, paths), ":(exclude,glob)tests/releases/*/**"]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return sorted({name for name in listing.split("\0") if os.path.isfile(name)})


def run(tool: str, options: Sequence[str], files: Sequence[str]) -> bool:
    return not files or subprocess.run([TOOLS / tool, *options, *files]).returncode == 0


def ending(files: Sequence[str], *suffixes: str) -> list[str]:
    return [name for name in files if name.endswith(suffixes)]


def clang_format(files: Sequence[str], fix: bool) -> bool:
    options = ["-i"] if fix else ["--dry-run", "--Werror"]
    return run("clang-format", options, ending(files, ".c", ".cc", ".cu", ".h"))


def buildifier(files: Sequence[str], fix: bool) -> bool:
    files = ending(files, "BUILD", "WORKSPACE", ".bzl")
    # WORKSPACE builds use Bazel's native rules, so nothing has to be loaded for them.
    skipped = ["cc-binary", "cc-library", "cc-test", "cc-info", "cc-common", "sh-binary", "sh-test"]
    warnings = "--warnings=" + ",".join(f"-native-{rule}" for rule in skipped)
    if fix:
        run("buildifier", ["--mode=fix", "--lint=fix", warnings], files)
    return run("buildifier", ["--mode=check", "--lint=warn", warnings], files)


def ruff(files: Sequence[str], fix: bool) -> bool:
    files = ending(files, ".py", ".pyi")
    if fix:
        run("ruff", ["check", "--silent", "--fix"], files)
    formatted = run("ruff", ["format", "--quiet", *([] if fix else ["--diff"])], files)
    return run("ruff", ["check", "--quiet"], files) and formatted


def mypy(files: Sequence[str], fix: bool) -> bool:
    sources = [name for name in ending(files, ".py", ".pyi") if "tests" not in Path(name).parts]
    return run("mypy", ["--strict", "--no-error-summary"], sources)


def tidy(files: Sequence[str], fix: bool) -> bool:
    return clang_tidy.check(TOOLS / "clang-tidy", ending(files, ".cc"))


LINTERS: dict[str, Callable[[Sequence[str], bool], bool]] = {
    "clang-format": clang_format,
    "buildifier": buildifier,
    "ruff": ruff,
    "mypy": mypy,
    "clang-tidy": tidy,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/lint", description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders; default: all")
    parser.add_argument("--fix", action="store_true", help="reformat, and apply safe fixes")
    parser.add_argument("--fast", action="store_true", help="leave out clang-tidy")
    options = parser.parse_args()
    paths = [path.resolve() for path in options.paths]
    for path in paths:
        if not path.exists():
            parser.error(f"{path} does not exist")
    os.chdir(ROOT)
    files = source_files(paths)
    failures = 0
    for name, linter in LINTERS.items():
        if options.fast and linter is tidy:
            continue
        passed = linter(files, options.fix)
        failures += not passed
        print(f"lint {name}: {'passed' if passed else 'FAILED'}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
