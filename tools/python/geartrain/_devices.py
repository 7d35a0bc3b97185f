"""Helpers that work alike for every back end."""

from geartrain import _native
from geartrain._arguments import encode


def current_device(device: str = "auto") -> str:
    """The device that a model loaded with `device` gets on this rank, as in "cuda:1"."""
    return _native.find_device(encode(str(device), "device"))[0]


def device_count(device: str = "auto") -> int:
    """How many devices that back end has. Naming an absent one is an error."""
    return _native.find_device(encode(str(device), "device"))[1]


def empty_cache() -> None:
    """Gives back the device memory that is kept from freed results."""
    _native.empty_cache()
