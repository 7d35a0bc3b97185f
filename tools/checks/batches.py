"""Joins C++ files into larger ones, since most of clang-tidy's time goes to their headers."""

import re
from collections.abc import Sequence
from pathlib import Path

_MOST_FILES = 12
# clang-format starts each declaration of a namespace in the first column.
_DECLARED = re.compile(
    r"^(?:class|struct|enum class|enum|using) (\w+)\b(?!::)"
    r"|^(?!TEST|namespace|using|template)[A-Za-z][^(=\n]*?(?<![:\w])(\w+)(?:\(| =|\[)",
    re.MULTILINE,
)


def split(files: Sequence[str]) -> list[list[str]]:
    """No two files of a batch seem to declare the same name."""
    batches: list[tuple[list[str], set[str]]] = []
    for file in files:
        names = {"".join(groups) for groups in _DECLARED.findall(Path(file).read_text())}
        for members, taken in batches:
            if len(members) < _MOST_FILES and taken.isdisjoint(names):
                members.append(file)
                taken |= names
                break
        else:
            batches.append(([file], names))
    return [members for members, _ in batches]


def join(files: Sequence[str]) -> str:
    """The text itself is joined, because some checks look only at the main file."""
    lines: list[str] = []
    for file in files:
        included = {line for line in lines if line.startswith("#include")}
        lines += [line for line in Path(file).read_text().splitlines() if line not in included]
    return "\n".join(lines) + "\n"
