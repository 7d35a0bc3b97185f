"""Turns arguments into the bytes that the extension takes."""

import json
import math
import os
from collections.abc import Mapping
from typing import Any

from geartrain._error import Error


def encode(text: Any, what: str) -> bytes:
    try:
        encoded = os.fsencode(text)
    except (TypeError, UnicodeError) as error:
        raise Error(f"{what} is invalid: {error}") from None
    if b"\0" in encoded:
        raise Error(f"{what} contains a null character")
    return encoded


def encode_config(config: object) -> bytes:
    if config is None or isinstance(config, str):
        return encode(config or "", "config")
    if not isinstance(config, Mapping):
        raise Error(f"config must be a dict, JSON or Protobuf text, not {type(config).__name__}")
    try:
        return encode(json.dumps(_plain(config)), "config")
    except (TypeError, ValueError, RecursionError) as error:
        raise Error(f"config is invalid: {error}") from None


def _plain(value: Any) -> Any:
    """JSON has no infinity or NaN, which Protobuf reads from their names."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
