"""Turns arguments into the bytes that the extension takes."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

from geartrain._error import Error

_MOST_VALUES = 100_000
# JSON has no infinity or NaN. These keys read their names, which others would take for text.
_MAY_NOT_BE_FINITE = ("shape_handling.value", "max_grad_norm", "mpi_timeout_seconds")


def encode(text: Any, what: str) -> bytes:
    try:
        encoded = os.fsencode(text)
    except (TypeError, UnicodeError) as error:
        raise Error(f"{what} is invalid: {error}") from None
    if b"\0" in encoded:
        raise Error(f"{what} contains a null character")
    return encoded


def encode_config(config: object) -> bytes:
    if isinstance(config, str) and "\0" in config[:4]:
        raise Error("config looks like a file in UTF-16; save it as UTF-8")
    if config is None or isinstance(config, str):
        return encode(config or "", "config")
    if not isinstance(config, Mapping):
        raise Error(f"config must be a dict, JSON or Protobuf text, not {type(config).__name__}")
    try:
        return encode(json.dumps(_Flattener().plain(config)), "config")
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"config is invalid: {error}") from None


class _Flattener:
    """Turns arrays and the like into what JSON has, and gives up early on what cannot be meant."""

    def __init__(self) -> None:
        self._room = _MOST_VALUES

    def plain(self, value: Any, key: str = "") -> Any:
        if isinstance(value, Mapping):
            self._take(len(value), key)
            prefix = f"{key}." if key else ""
            return {name: self.plain(item, f"{prefix}{name}") for name, item in value.items()}
        if isinstance(value, (list, tuple, range)):
            self._take(len(value[: _MOST_VALUES + 1]), key)
            return [self.plain(item, key) for item in value]
        if hasattr(value, "tolist"):
            shape = tuple(getattr(value, "shape", ()))
            if len(shape) > 1 or math.prod(shape) > _MOST_VALUES:
                raise Error(f"config: '{key}' cannot be an array of the shape {list(shape)}")
            return self.plain(value.tolist(), key)
        if isinstance(value, float) and not math.isfinite(value):
            if key not in _MAY_NOT_BE_FINITE:
                raise Error(f"config: {key} must be finite, but is {value}")
            return json.dumps(value)
        if value is None or isinstance(value, (str, int, float)):
            return value
        raise Error(f"config: '{key}' cannot be of the type {type(value).__name__}")

    def _take(self, count: int, key: str) -> None:
        self._room -= count
        if self._room < 0:
            raise Error(f"config has more than {_MOST_VALUES:,} values once it reaches '{key}'")
