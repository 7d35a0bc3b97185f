"""Checks the arguments of `load`, `load_package` and `pack`, and hands them to the extension."""

import contextlib
import functools
import json
import operator
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from geartrain import _native
from geartrain._arguments import encode, encode_config
from geartrain._error import Error
from geartrain._model import Model
from geartrain._package import Package
from geartrain._temporary import temporary_file
from geartrain._weights import Weights, weights_as_path

if TYPE_CHECKING:
    from torch.export import ExportedProgram

_Native = TypeVar("_Native", _native.Model, _native.Package, _native.Trainer)
_PATH_TYPES = (str, bytes, os.PathLike)


def load(
    path_or_exported_program: "str | os.PathLike[str] | ExportedProgram",
    device: str = "auto",
    threads: int | None = None,
    config: Mapping[str, Any] | str | None = None,
    plugin_dirs: Iterable[str | os.PathLike[str]] = (),
    progress: Callable[[int, int], object] | None = None,
    *,
    program: str | None = None,
    weights: Weights | None = None,
) -> Model:
    """Loads and compiles a model.

    Args:
        path_or_exported_program: a .pt2 file, a packed file, IR text, or the result of
            torch.export.export. The file is not used after this returns.
        device: "auto", or a name from `geartrain devices`.
        threads: by default, the cores that this process may use.
        config: a dict, JSON or Protobuf text.
        plugin_dirs: further folders to look for plugins in.
        progress: called with (done, total) while gears are compiled ahead. By default a bar is
            drawn if standard error is a terminal.
        program: which one of an archive that has several.
        weights: take the place of the model's: a dict of tensors, a safetensors file, or a folder
            from `save_pretrained`. All must be there, unless `weights_strict` is off.

    Raises:
        Error: on any failure.
    """
    return Model(
        open_native(
            _native.Model,
            path_or_exported_program,
            device,
            threads,
            config,
            plugin_dirs,
            progress,
            program,
            weights,
        )
    )


def load_package(
    path: str | os.PathLike[str],
    device: str = "auto",
    threads: int | None = None,
    config: Mapping[str, Any] | str | None = None,
    plugin_dirs: Iterable[str | os.PathLike[str]] = (),
    progress: Callable[[int, int], object] | None = None,
) -> Package:
    """Loads and compiles all the programs of an archive from PyTorch's `package_pt2`.

    They share equal weights, and the buffers that have the same name and that one of them changes.
    The arguments are those of `load`, and hold for every program.

    Raises:
        Error: on any failure.
    """
    return Package(
        open_native(_native.Package, path, device, threads, config, plugin_dirs, progress)
    )


def pack(
    path_or_exported_program: "str | os.PathLike[str] | ExportedProgram",
    output: str | os.PathLike[str],
    device: str = "auto",
    threads: int | None = None,
    config: Mapping[str, Any] | str | None = None,
    plugin_dirs: Iterable[str | os.PathLike[str]] = (),
    *,
    program: str | None = None,
) -> dict[str, Any]:
    """Writes a model to `output`, with its weights as the configuration leaves them.

    The file is written whole or not at all, and `load` takes it on any device. The other arguments
    are those of `load`.

    Returns:
        The file's `format_version` and `bytes`, the `applied_keys` and `applied_passes` whose work
        is in it, and the `stored_keys` that hold at each load.

    Raises:
        Error: on any failure.
    """
    target = encode(output, "the output")
    options = _encode_options(device, threads, config, plugin_dirs, program)
    with as_file(path_or_exported_program) as path:
        return dict(json.loads(_native.pack(encode(path, "the path"), target, *options)))


def open_native(
    kind: type[_Native],
    source: object,
    device: str,
    threads: int | None,
    config: Mapping[str, Any] | str | None,
    plugin_dirs: Iterable[str | os.PathLike[str]],
    progress: Callable[[int, int], object] | None,
    program: str | None = None,
    weights: Weights | None = None,
) -> _Native:
    if progress is not None and not callable(progress):
        raise Error(f"progress must be a function or None, not {progress!r}")
    with weights_as_path(weights) as weights_path:
        options = _encode_options(device, threads, config, plugin_dirs, program, weights_path)
        with as_file(source) as path:
            return kind(encode(path, "the path"), *options, progress or _draw_progress)


def _encode_options(
    device: str,
    threads: int | None,
    config: Mapping[str, Any] | str | None,
    plugin_dirs: Iterable[str | os.PathLike[str]],
    program: str | None,
    weights: str | None = None,
) -> tuple[bytes, int, tuple[bytes, bytes], tuple[bytes, ...]]:
    if program is not None and not (isinstance(program, str) and program):
        raise Error(f"program must be a name or None, not {program!r}")
    if isinstance(plugin_dirs, _PATH_TYPES) or not isinstance(plugin_dirs, Iterable):
        raise Error(f"plugin_dirs must be a list of folders, not {plugin_dirs!r}")
    keys = {key: value for key, value in {"program": program, "weights": weights}.items() if value}
    return (
        encode(str(device), "device"),
        _thread_count(threads),
        (encode_config(config), encode_config(keys or None)),
        tuple(encode(folder, "a plugin folder") for folder in plugin_dirs),
    )


def _draw_progress(done: int, total: int) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        bar = "#" * (30 * done // total)
        end = "\n" if done == total else ""
        print(f"\rcompiling gears [{bar:30}] {done}/{total}", end=end, file=sys.stderr, flush=True)


def _thread_count(threads: int | None) -> int:
    if threads is None:
        return 0
    with contextlib.suppress(TypeError):
        if 0 < operator.index(threads) < 2**31:
            return operator.index(threads)
    raise Error(f"threads must be a positive integer or None, not {threads!r}")


@contextlib.contextmanager
def as_file(source: object) -> Iterator[object]:
    if isinstance(source, _PATH_TYPES):
        yield source
        return
    export = sys.modules.get("torch.export")
    if export is None or not isinstance(source, export.ExportedProgram):
        raise Error(
            f"cannot load a {type(source).__name__}: "
            "give a path, or the result of torch.export.export(module, args)"
        )
    save = functools.partial(export.save, source)
    with temporary_file("the exported program", "exported_program.pt2", save) as path:
        yield path
