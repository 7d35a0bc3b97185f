"""Checks the arguments of `load` and hands them to the extension."""

import contextlib
import json
import operator
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from geartrain import _native
from geartrain._error import Error
from geartrain._model import Model

if TYPE_CHECKING:
    from torch.export import ExportedProgram

_PATH_TYPES = (str, bytes, os.PathLike)


def load(
    path_or_exported_program: "str | os.PathLike[str] | ExportedProgram",
    device: str = "auto",
    threads: int | None = None,
    config: Mapping[str, Any] | str | None = None,
    plugin_dirs: Iterable[str | os.PathLike[str]] = (),
) -> Model:
    """Loads and compiles a model.

    Args:
        path_or_exported_program: a .pt2 file, IR text, or the result of torch.export.export.
            The file is not used after this returns.
        device: "auto", or a name from `geartrain devices`.
        threads: by default, the cores that this process may use.
        config: a dict, JSON or Protobuf text.
        plugin_dirs: further folders to look for plugins in.

    Raises:
        Error: on any failure.
    """
    if isinstance(plugin_dirs, _PATH_TYPES) or not isinstance(plugin_dirs, Iterable):
        raise Error(f"plugin_dirs must be a list of folders, not {plugin_dirs!r}")
    options = (
        _encode(str(device), "device"),
        _thread_count(threads),
        _encode(_config_text(config), "config"),
        tuple(_encode(folder, "a plugin folder") for folder in plugin_dirs),
    )
    with _as_file(path_or_exported_program) as path:
        return Model(_native.Model(_encode(path, "the path"), *options))


def _encode(text: Any, what: str) -> bytes:
    try:
        encoded = os.fsencode(text)
    except (TypeError, UnicodeError) as error:
        raise Error(f"{what} is invalid: {error}") from None
    if b"\0" in encoded:
        raise Error(f"{what} contains a null character")
    return encoded


def _thread_count(threads: int | None) -> int:
    if threads is None:
        return 0
    with contextlib.suppress(TypeError):
        if 0 < operator.index(threads) < 2**31:
            return operator.index(threads)
    raise Error(f"threads must be a positive integer or None, not {threads!r}")


def _config_text(config: object) -> str:
    if config is None or isinstance(config, str):
        return config or ""
    if not isinstance(config, Mapping):
        raise Error(f"config must be a dict, JSON or Protobuf text, not {type(config).__name__}")
    try:
        return json.dumps(dict(config))
    except (TypeError, ValueError) as error:
        raise Error(f"config is invalid: {error}") from None


@contextlib.contextmanager
def _as_file(source: object) -> Iterator[object]:
    if isinstance(source, _PATH_TYPES):
        yield source
        return
    export = sys.modules.get("torch.export")
    if export is None or not isinstance(source, export.ExportedProgram):
        raise Error(
            f"cannot load a {type(source).__name__}: "
            "give a path, or the result of torch.export.export(module, args)"
        )
    with contextlib.ExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="geartrain-"))
            path = os.path.join(folder, "exported_program.pt2")
            export.save(source, path)
        except Exception as error:
            raise Error(f"cannot save the exported program: {error}") from error
        yield path
