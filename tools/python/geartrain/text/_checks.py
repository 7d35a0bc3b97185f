"""Checks of numbers that users give."""

import numbers
import sys
from typing import Any

from geartrain._error import Error


def whole_number(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise Error(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def real_number(value: Any, name: str, least: float, most: float = sys.float_info.max) -> float:
    is_number: bool = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_number or not least <= value <= most:
        bounds = f"of at least {least}" if most == sys.float_info.max else f"from {least} to {most}"
        raise Error(f"{name} must be a finite number {bounds}, not {value!r}")
    return float(value)
