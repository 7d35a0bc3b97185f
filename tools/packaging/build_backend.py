"""The build back end (PEP 517): builds with tools/bazel, and packs the result as a wheel."""

import base64
import hashlib
import os
import platform
import shutil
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


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    package = _build()
    version = _version(package)
    interpreter = f"cp{sys.version_info.major}{sys.version_info.minor}"
    tag = f"{interpreter}-{interpreter}{sys.abiflags}-linux_{platform.machine()}"
    release = f"geartrain-{version}"
    with tempfile.TemporaryDirectory() as folder:
        # The command is the native program itself, so it starts without Python.
        command = Path(folder, "geartrain")
        shutil.copyfile(package / "bin/geartrain", command)
        patchelf = Path(_output(ROOT / "tools/toolchain/environment", "build"), "bin/patchelf")
        _output(patchelf, "--force-rpath", "--set-rpath", _command_rpath(), command)
        files = {f"{release}.data/scripts/geartrain": command.read_bytes()}
    for file in sorted(package.rglob("*")):
        if file.is_file() and "__pycache__" not in file.parts:
            files[str(file.relative_to(package.parent))] = file.read_bytes()
    files[f"{release}.dist-info/METADATA"] = _metadata(version).encode()
    entry_points = package.with_suffix(".dist-info") / "entry_points.txt"
    files[f"{release}.dist-info/entry_points.txt"] = entry_points.read_bytes()
    files[f"{release}.dist-info/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: geartrain\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    wheel = Path(wheel_directory, f"{release}-{tag}.whl")
    _write_wheel(wheel, files, record=f"{release}.dist-info/RECORD")
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    version = _version(_build())
    release = f"geartrain-{version}"
    sdist = Path(sdist_directory, f"{release}.tar.gz")
    with tarfile.open(sdist, "w:gz") as archive, tempfile.NamedTemporaryFile() as metadata:
        for name in _output("git", "ls-files").splitlines():
            archive.add(ROOT / name, f"{release}/{name}")
        Path(metadata.name).write_text(_metadata(version), encoding="utf-8")
        archive.add(metadata.name, f"{release}/PKG-INFO")
    return sdist.name


def _output(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout.strip()


def _build() -> Path:
    """Builds the package's folder for this Python."""
    _output(ROOT / "tools/bazel", "build", *_header_options(), "//:python_package")
    return (ROOT / "bazel-bin/python_package/geartrain").resolve()


def _header_options() -> list[str]:
    """Chooses Python's headers, which only the extension depends on."""
    toolchain = Path(_output(ROOT / "tools/toolchain/environment", "build"))
    ours = Path(sysconfig.get_path("include"))
    if (toolchain / "include" / ours.name).is_dir():
        return []
    if not (ours / "Python.h").exists():
        sys.exit(f"geartrain needs Python's headers in {ours}; install python3-dev or the like")
    # Debian keeps the real pyconfig.h apart.
    apart = ours.parent / str(sysconfig.get_config_var("MULTIARCH")) / ours.name
    folders = ":".join(str(folder) for folder in (ours, apart) if folder.is_dir())
    return [f"--repo_env=GEARTRAIN_PYTHON_HEADERS={folders}"]


def _version(package: Path) -> str:
    return _output(package / "bin/geartrain", "--version").split()[-1]


def _command_rpath() -> str:
    """The way from the scripts' folder to the libraries, wherever pip may put the two."""
    ways = []
    for scheme in (sysconfig.get_default_scheme(), "posix_prefix", "posix_user"):
        paths = sysconfig.get_paths(scheme)
        ways.append(os.path.relpath(paths["platlib"], paths["scripts"]))
    ways.append("..")  # pip install --target
    libraries = [f"$ORIGIN/{way}/geartrain/lib" for way in dict.fromkeys(ways)]
    return ":".join(f"{folder}:{folder}/geartrain/deps" for folder in libraries)


def _metadata(version: str) -> str:
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {PROJECT['name']}",
        f"Version: {version}",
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
            entry.external_attr = (0o100755 if contents.startswith(b"\x7fELF") else 0o100644) << 16
            archive.writestr(entry, contents, zipfile.ZIP_DEFLATED)
