"""Keeps exported models on disk.

An entry is a folder that holds the packed model and a record. The record's first line is the
checksum of the rest, which is JSON. The entry's name follows from all that went into the export,
except the contents of files: the record has their stamps, so a changed file replaces its entry.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from geartrain import _native
from geartrain._error import Error

FORMAT_VERSION = 1
MODEL_FILE, _RECORD_FILE = "model.gt", "record"


class UnusableEntry(Exception):
    """Says why an entry has to be made anew."""


def _cache_folder() -> Path:
    for variable, rest in (("GEARTRAIN_CACHE", "text"), ("XDG_CACHE_HOME", "geartrain/text")):
        if root := os.environ.get(variable):
            return Path(root, rest).absolute()
    try:
        return Path.home() / ".cache/geartrain/text"
    except RuntimeError:
        raise Error("there is no home folder to keep the model in; set GEARTRAIN_CACHE") from None


def _stamps(paths: Iterable[str]) -> dict[str, list[int]]:
    """For each file, and each file in a folder: numbers that any write to it changes."""
    stamps = {}
    for path in paths:
        names = os.listdir(path) if os.path.isdir(path) else [""]
        for file in (Path(path, name).absolute() for name in names if not name.startswith(".")):
            with contextlib.suppress(FileNotFoundError):
                status = file.stat()
                if stat.S_ISREG(status.st_mode):
                    stamps[str(file)] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return stamps


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Entry:
    def __init__(self, name: str, key: Mapping[str, Any], inputs: Iterable[str]) -> None:
        """`key` is what the export depends on, and `inputs` the files and folders that it reads."""
        self._key = {**key, "name": name, "geartrain": _native.version}
        self._stamps = _stamps(inputs)
        digest = _checksum(json.dumps([FORMAT_VERSION, self._key], sort_keys=True).encode())
        readable = re.sub(r"[^\w-]", "_", os.path.basename(name), flags=re.ASCII)[:64]
        self.folder = _cache_folder() / f"{readable}-{digest[:20]}"

    @contextlib.contextmanager
    def reading(self, on_wait: Callable[[], object]) -> Iterator[None]:
        """Holds off writers. It writes nothing, so that a read-only cache serves too."""
        lock = self.folder.with_suffix(".lock")
        with _locked(lock, "rb", on_wait) if lock.exists() else contextlib.nullcontext():
            yield

    @contextlib.contextmanager
    def writing(self, on_wait: Callable[[], object]) -> Iterator[None]:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with _locked(self.folder.with_suffix(".lock"), "ab", on_wait):
            yield

    def read(self) -> dict[str, Any]:
        """The description that was stored with the model."""
        record = self._record()
        if record["stamps"] != self._stamps:
            raise UnusableEntry(f"its files have changed since {self.folder} was made")
        return dict(record["description"])

    def check_model(self) -> None:
        """Tells a damaged file from a load that failed for another cause."""
        path = self.folder / MODEL_FILE
        if not path.is_file() or _file_checksum(path) != self._record()["model_checksum"]:
            raise UnusableEntry(f"{path} is damaged")

    def write(self, export: Callable[[Path], Mapping[str, Any]]) -> None:
        """`export` packs the model into the folder that it is given, and gives its description."""
        draft = self.folder.with_suffix(".part")
        # Only the lock's holder writes there, so anything in it is from a process that was killed.
        shutil.rmtree(draft, ignore_errors=True)
        try:
            draft.mkdir()
            record = {
                "format_version": FORMAT_VERSION,
                "key": self._key,
                "stamps": self._stamps,
                "description": export(draft),
                "model_checksum": _file_checksum(draft / MODEL_FILE),
            }
            body = json.dumps(record).encode()
            (draft / _RECORD_FILE).write_bytes(_checksum(body).encode() + b"\n" + body)
            shutil.rmtree(self.folder, ignore_errors=True)
            draft.rename(self.folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _record(self) -> Any:
        path = self.folder / _RECORD_FILE
        if not self.folder.exists():
            raise UnusableEntry(f"it is not in {self.folder.parent} with these options")
        checksum, _, body = (path.read_bytes() if path.is_file() else b"").partition(b"\n")
        if checksum != _checksum(body).encode():
            raise UnusableEntry(f"{path} is damaged")
        record = json.loads(body)
        if record["format_version"] != FORMAT_VERSION or record["key"] != self._key:
            raise UnusableEntry(f"{path} belongs to another model or version")
        return record


@contextlib.contextmanager
def _locked(path: Path, mode: str, on_wait: Callable[[], object]) -> Iterator[None]:
    """Readers share the lock. It ends with its process, however that ends."""
    kind = fcntl.LOCK_SH if mode == "rb" else fcntl.LOCK_EX
    with path.open(mode) as file:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(file, kind)
        try:
            yield
        finally:
            # Closing would not do, if a child that was forked meanwhile still has the file.
            fcntl.flock(file, fcntl.LOCK_UN)
