"""Runs the examples on a page of the manual, in their order, in the working directory."""

import os
import re
import subprocess
import sys
from pathlib import Path

import geartrain
from helpers import EXAMPLES, INSTALLATION

# A block that follows a line such as "`main.c`:" is that file.
BLOCK = re.compile(r"(?ms)(?:^`([^`\n]+)`:\n\n)?^```(\w*)\n(.*?)^```")
# These install, download, build or measure, and other tests cover what they make.
NOT_RUN = (
    "pip ",
    "tar ",
    "tools/bazel",
    "mpicxx",
    "python -m geartrain.text",
    "srun ",
    "python tools/",
    "python gpu_bundle",
    "backends/",
)
SHELL = f"""
c++() {{ "${{COMPILER_PREFIX}}g++" "$@"; }}
# This compiler's linker does not look for the system's C++ runtime.
cc() {{ "${{COMPILER_PREFIX}}gcc" -Wl,--allow-shlib-undefined "$@"; }}
PATH={INSTALLATION}/bin:{Path(os.path.realpath(sys.executable)).parent}:$PATH
PREFIX={INSTALLATION}
"""


def run_shell(text):
    text = text.replace("\\\n", "").replace("tools/bazel run //:geartrain --", "geartrain")
    lines = [line for line in text.splitlines() if not line.startswith(NOT_RUN)]
    command = ["bash", "-ec", SHELL + "\n".join(lines)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{text}\n{done.stderr}"
    return len(lines)


def run_page(name, **names):
    """`names` are what the page takes as given. Gives them as it leaves them, and what it ran."""
    Path("examples").symlink_to(EXAMPLES)
    names, count = {"geartrain": geartrain, **names}, 0
    for file, language, text in BLOCK.findall((EXAMPLES.parent / name).read_text()):
        if file:
            Path(file).parent.mkdir(exist_ok=True)
            Path(file).write_text(text)
        elif language == "python":
            exec(compile(text, name, "exec"), names)
            count += 1
        elif language == "sh":
            count += run_shell(text)
        elif language == "console":
            count += run_shell("\n".join(re.findall(r"(?m)^\$ (.*)", text)))
        elif language in ("json", "textproto"):
            trains = "optimizer" in text
            (geartrain.Trainer if trains else geartrain.load)(
                "loss.pt2" if trains else "model.pt2", config=text
            )
            count += 1
    return names, count
