"""Installs conda-forge packages with nothing but Python 3.10 or later, and no root.

Usage: install_with_rattler.py CACHE PREFIX SPEC...
The caller, tools/toolchain/environment, holds the cache's lock.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RATTLER_VERSION = "0.30.0"


def succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def find_pip(scratch: str) -> list[str]:
    """Distributions ship pip and ensurepip as separate packages, and either will do."""
    if not succeeds(sys.executable, "-E", "-m", "pip", "--version"):
        if not succeeds(sys.executable, "-E", "-m", "venv", scratch):
            sys.exit(
                f"geartrain: {sys.executable} has neither pip nor ensurepip. "
                "Install python3-pip, or put micromamba on PATH."
            )
        return [f"{scratch}/bin/python", "-E", "-m", "pip"]
    return [sys.executable, "-E", "-m", "pip"]


def install_rattler(cache: Path) -> Path:
    folder = cache / f"py-rattler-{RATTLER_VERSION}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            options = ["--only-binary=:all:", "--disable-pip-version-check", "--no-user"]
            pip = [*find_pip(f"{scratch}/venv"), "install", *options, f"--target={scratch}/site"]
            if subprocess.run([*pip, f"py-rattler=={RATTLER_VERSION}"]).returncode != 0:
                sys.exit("geartrain: could not install py-rattler, which needs Python 3.10+.")
            shutil.move(f"{scratch}/site", folder)
    return folder


async def install_packages(cache: Path, prefix: Path, specs: list[str]) -> None:
    import rattler

    print(f"geartrain: choosing versions for {len(specs)} packages", flush=True)
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "repodata", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) / 1e6
    print(f"geartrain: installing {len(records)} packages ({megabytes:.0f} MB)", flush=True)
    await rattler.install(records, prefix, cache_dir=cache / "rattler", execute_link_scripts=True)


def main() -> None:
    cache, prefix, specs = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]
    sys.path.insert(0, str(install_rattler(cache)))
    asyncio.run(install_packages(cache, prefix, specs))
    # Rattler's threads may still call into an interpreter that is shutting down, and crash it.
    os._exit(0)


if __name__ == "__main__":
    main()
