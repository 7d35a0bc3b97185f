"""Finds a model in the cache, or has it exported."""

import contextlib
import functools
import importlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from geartrain._arguments import encode, encode_config
from geartrain._error import Error
from geartrain._load import load, pack
from geartrain.text import _progress
from geartrain.text._cache import MODEL_FILE, Entry, UnusableEntry
from geartrain.text._checks import whole_number
from geartrain.text._model import TextModel

LEAST_CONTEXT_SIZE = 8
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'""")


def from_pretrained(
    name_or_folder: str | os.PathLike[str],
    config: Mapping[str, Any] | str | None = None,
    *,
    context_size: int | None = None,
    revision: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    idle_conversations: int = 8,
    progress: _progress.Progress | None = None,
) -> TextModel:
    """Loads a causal language model.

    The first load exports it, with torch and transformers, and keeps the result in the cache.
    Later ones need neither of them, and no network.

    Args:
        name_or_folder: a name on Hugging Face's hub, or a folder from `save_pretrained`.
        config: a configuration, as `geartrain.pack` takes it.
        context_size: the most tokens in a conversation. By default it is the model's own limit,
            but at most 4,096.
        revision: a branch, tag or commit on the hub.
        device: as for `geartrain.load`.
        threads: as for `geartrain.load`.
        idle_conversations: how many are kept, for later prompts that start as they do.
        progress: called with (stage, done, total) during an export. By default the stages are
            drawn if standard error is a terminal.

    Raises:
        Error: on any failure.
    """
    _require(("tokenizers", "jinja2"), "geartrain.text needs", '"geartrain[text]"')
    from geartrain.text._tokenizer import Tokenizer

    name, is_folder = _resolve(name_or_folder, revision)
    if context_size is not None:
        context_size = whole_number(context_size, "context_size", LEAST_CONTEXT_SIZE)
    if threads is not None:
        whole_number(threads, "threads", 1)
    most_idle = whole_number(idle_conversations, "idle_conversations", 0)
    if progress is not None and not callable(progress):
        raise Error(f"progress must be a function or None, not {progress!r}")
    report = progress or _progress.draw
    settings = _canonical(config)

    def open_entry() -> TextModel:
        description = entry.read()
        try:
            model = load(entry.folder / MODEL_FILE, device, threads)
        except Error:
            entry.check_model()
            raise
        return TextModel(model, Tokenizer(description["tokenizer"]), description, most_idle)

    def export(folder: Path) -> dict[str, Any]:
        from geartrain.text._export import export_model

        program = folder / "model.pt2"
        # Packing reads its options first, so a wrong one shows now and not after the export.
        try:
            pack(program, folder / MODEL_FILE, device, threads, settings)
        except Error as error:
            if str(program) not in str(error):
                raise
        description = export_model(name, revision, context_size, program, report)
        report("packing", 0, 0)
        try:
            pack(program, folder / MODEL_FILE, device, threads, settings)
        except Error as error:
            cause = str(error).removeprefix(f"{program}: ")
            raise Error(f"'{name}' cannot be compiled: {cause}") from None
        program.unlink()
        return description

    on_wait = functools.partial(report, f"waiting for another export of {name}", 0, 0)
    try:
        key = {"revision": revision, "context_size": context_size, "config": settings}
        entry = Entry(name, key, [name] * is_folder + _files_named_in(settings))
        with entry.reading(on_wait), contextlib.suppress(UnusableEntry):
            return open_entry()
        with entry.writing(on_wait):
            try:
                return open_entry()
            except UnusableEntry as cause:
                need = f"'{name}' must be exported, because {cause}. That needs"
                _require(("torch", "transformers"), need, 'torch "transformers>=5"')
            entry.write(export)
            return open_entry()
    except (OSError, UnusableEntry) as error:
        raise Error(
            f"cannot read '{name}' or keep it in the cache, which GEARTRAIN_CACHE moves: {error}"
        ) from error


def _require(modules: Iterable[str], need: str, packages: str) -> None:
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise Error(
                f"{need} {module}, which cannot be imported ({error}); run: pip install {packages}"
            ) from None


def _resolve(name_or_folder: object, revision: object) -> tuple[str, bool]:
    """Gives a folder's real path or a name on the hub, and whether it is the former."""
    name = os.fsdecode(encode(name_or_folder, "the model's name or folder"))
    if revision is not None and not isinstance(revision, str):
        raise Error(f"revision must be text or None, not {revision!r}")
    if os.path.isdir(name):
        if revision is not None:
            raise Error(f"'{name}' is a folder, which has no revisions")
        return os.path.realpath(name), True
    if isinstance(name_or_folder, os.PathLike) or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        raise Error(f"there is no folder '{name}'")
    return name, False


def _canonical(config: object) -> str:
    """A dict's text does not depend on the order of its keys."""
    text = os.fsdecode(encode_config(config))
    if isinstance(config, Mapping):
        return json.dumps(json.loads(text), sort_keys=True) if config else ""
    return text


def _files_named_in(config: str) -> list[str]:
    """Any key of any plugin may name a file, such as weights or samples to calibrate on."""
    texts = []
    for quoted in _QUOTED.findall(config):
        try:
            texts.append(json.loads(quoted))
        except ValueError:
            texts.append(quoted[1:-1])
    return [text for text in texts if os.path.exists(text)]
