"""The build back end (PEP 517): builds with tools/bazel, and packs the result as a wheel."""

import base64
import contextlib
import hashlib
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
(VERSION,) = re.findall(r"Version: (.*)", (ROOT / "tools/sdk/geartrain.pc").read_text())
RELEASE = f"geartrain-{VERSION}"
# GCC 12's libstdc++ first came with glibc 2.35.
TAG = f"cp311-abi3-manylinux_2_35_{platform.machine()}"
NOTICE = "geartrain: compiling, which takes about 10 minutes on two cores; `pip -v` shows progress"


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    """Lets pip find a conflict between requirements before the long build."""
    for name, contents in _dist_info().items():
        file = Path(metadata_directory, name)
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(contents)
    return f"{RELEASE}.dist-info"


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        sys.exit("geartrain cannot run on a free-threaded Python, which lacks the stable ABI")
    # pip hides all that a build prints.
    with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
        print(f"\n  {NOTICE}", file=terminal)
    _output(ROOT / "tools/bazel", "build", "//:python_package")
    package = (ROOT / "bazel-bin/python_package/geartrain").resolve()
    files = {
        str(file.relative_to(package.parent)): file.read_bytes()
        for file in sorted(package.rglob("*"))
        if file.is_file() and "__pycache__" not in file.parts
    }
    launcher = Path(__file__).with_name("launcher.py").read_bytes()
    files[f"{RELEASE}.data/scripts/geartrain"] = b"#!python\n" + launcher
    wheel = Path(wheel_directory, f"{RELEASE}-{TAG}.whl")
    _write_wheel(wheel, files | _dist_info(), record=f"{RELEASE}.dist-info/RECORD")
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    sdist = Path(sdist_directory, f"{RELEASE}.tar.gz")
    with tarfile.open(sdist, "w:gz") as archive, tempfile.NamedTemporaryFile() as metadata:
        for name in _output("git", "ls-files").splitlines():
            archive.add(ROOT / name, f"{RELEASE}/{name}")
        Path(metadata.name).write_text(_metadata(), encoding="utf-8")
        archive.add(metadata.name, f"{RELEASE}/PKG-INFO")
    return sdist.name


def _output(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.strip()


def _dist_info() -> dict[str, bytes]:
    texts = {
        "METADATA": _metadata(),
        "entry_points.txt": (ROOT / "tools/python/dist-info/entry_points.txt").read_text(),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: geartrain\nRoot-Is-Purelib: false\nTag: {TAG}\n",
    }
    return {f"{RELEASE}.dist-info/{name}": text.encode() for name, text in texts.items()}


def _metadata() -> str:
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {PROJECT['name']}",
        f"Version: {VERSION}",
        f"Summary: {PROJECT['description']}",
        f"License: {PROJECT['license']}",
        f"Requires-Python: {PROJECT['requires-python']}",
        *(f"Requires-Dist: {requirement}" for requirement in PROJECT["dependencies"]),
        "Description-Content-Type: text/markdown",
    ]
    for extra, requirements in PROJECT["optional-dependencies"].items():
        fields.append(f"Provides-Extra: {extra}")
        fields += [f'Requires-Dist: {needed}; extra == "{extra}"' for needed in requirements]
    return "\n".join([*fields, "", (ROOT / PROJECT["readme"]).read_text(encoding="utf-8")])


def _write_wheel(wheel: Path, files: dict[str, bytes], record: str) -> None:
    lines = []
    for name, contents in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).decode().rstrip("=")
        lines.append(f"{name},sha256={digest},{len(contents)}\n")
    files = {**files, record: "".join([*lines, f"{record},,\n"]).encode()}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, contents in files.items():
            entry = zipfile.ZipInfo(name)
            runs = contents.startswith((b"\x7fELF", b"#!"))
            entry.external_attr = (0o100755 if runs else 0o100644) << 16
            archive.writestr(entry, contents, zipfile.ZIP_DEFLATED)
