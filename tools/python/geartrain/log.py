"""Logs as the library does, under the caller's line. GEARTRAIN_LOG sets the level.

Each function formats its message with `%`, as the `logging` module does.
"""

import sys

from geartrain import _native
from geartrain._error import Error

__all__ = ["debug", "error", "info", "warning"]


def debug(message: object, *args: object) -> None:
    """Prints on rank 0 only."""
    _log(0, message, args)


def info(message: object, *args: object) -> None:
    """Prints on rank 0 only."""
    _log(1, message, args)


def warning(message: object, *args: object) -> None:
    """Prints on rank 0 only."""
    _log(2, message, args)


def error(message: object, *args: object) -> None:
    """Prints on every rank, with the rank."""
    _log(3, message, args)


def _log(level: int, message: object, args: tuple[object, ...]) -> None:
    try:
        text = str(message) % args if args else str(message)
    except (TypeError, ValueError) as problem:
        raise Error(f"cannot format the message: {problem}") from None
    caller = sys._getframe(2)
    _native.log(level, _encode(caller.f_code.co_filename), caller.f_lineno, _encode(text))


def _encode(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")
