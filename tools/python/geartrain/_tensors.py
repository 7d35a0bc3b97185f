"""Turns arguments into arrays that the extension can borrow. NumPy is imported only on need."""

import numbers
import sys
from typing import Any

from geartrain import _native
from geartrain._error import Error

_HOST_MEMORY = (1, 3)  # DLPack's numbers for plain and for pinned memory.


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_on_device(value: Any) -> bool:
    """Whether it is another library's array in an accelerator's memory."""
    if is_torch(value) or not hasattr(value, "__dlpack_device__"):
        return False
    return value.__dlpack_device__()[0] not in _HOST_MEMORY


def borrowable(value: Any, name: str, dtype: str) -> Any:
    """`value` itself where it can be read in place, and otherwise a copy that can."""
    if _native.can_borrow(value):
        return value
    array = _plain_tensor(value, name) if is_torch(value) else _plain_array(value, name)
    if _native.can_borrow(array):
        return array
    check_dtype(array if hasattr(array, "dtype") else value, name, dtype)
    raise Error(f"input '{name}' is a {type(value).__name__} whose memory cannot be read")


def check_dtype(value: object, name: str, dtype: str) -> None:
    given = str(getattr(value, "dtype", dtype)).removeprefix("torch.")
    if given == dtype:
        return
    numpy_type = "ml_dtypes.bfloat16" if dtype == "bfloat16" else f"'{dtype}'"
    advice = f".to(torch.{dtype})" if is_torch(value) else f".astype({numpy_type})"
    raise Error(f"input '{name}' must be {dtype}, not {given}; convert it with {advice}") from None


def _plain_tensor(tensor: Any, name: str) -> Any:
    if tensor.device.type == "meta":
        raise Error(f"input '{name}' is on the device 'meta', where it has no data")
    if tensor.is_nested or str(tensor.layout) != "torch.strided":
        raise Error(f"input '{name}' is sparse or nested; it must be a dense tensor")
    return tensor.detach().clone(memory_format=sys.modules["torch"].contiguous_format)


def _plain_array(value: Any, name: str) -> Any:
    import numpy

    if isinstance(value, (numpy.ndarray, numpy.generic)):
        return numpy.array(value, dtype=value.dtype.newbyteorder("="))
    if not hasattr(value, "__dlpack__"):
        kind = type(value).__name__
        raise Error(f"input '{name}' must be a NumPy array or a torch tensor, not {kind}")
    try:
        # With no stream named, the producer orders its work ahead of the default stream's.
        return value.__dlpack__() if is_on_device(value) else numpy.from_dlpack(value)
    except Exception as error:
        raise Error(f"input '{name}' cannot be read through DLPack: {error}") from error


def as_pairs(value: Any, name: str, part_dtype: str) -> tuple[Any, bool]:
    """A complex tensor with its parts on a last axis, and whether that shares its memory."""
    dtype = f"complex{2 * int(part_dtype.removeprefix('float'))}"
    if is_torch(value):
        check_dtype(value, name, dtype)
        return sys.modules["torch"].view_as_real(value.detach().resolve_conj()), not value.is_conj()
    import numpy

    is_native = isinstance(value, numpy.ndarray) and value.dtype.isnative
    array = value if is_native else _plain_array(value, name)
    check_dtype(array, name, dtype)
    return array[..., None].view(part_dtype), is_native


def as_complex(pairs: Any) -> Any:
    if is_torch(pairs):
        return sys.modules["torch"].view_as_complex(pairs)
    return pairs.view(f"complex{16 * pairs.itemsize}")[..., 0]


def from_scalar(value: object, name: str, dtype: str) -> Any:
    """A Python number as an array without axes."""
    import numpy

    kind = {"b": bool, "f": float}.get(numpy.dtype(dtype).kind, numbers.Integral)
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise Error(f"input '{name}' must be a Python number of type {dtype}, not {value!r}")
    try:
        return numpy.array(value, dtype=dtype)
    except OverflowError:
        raise Error(f"input '{name}' does not fit {dtype}: {value!r}") from None


def mark_changed(value: object) -> None:
    """Tells autograd of a write, so that it refuses a backward pass that needs the old values."""
    if is_torch(value):
        sys.modules["torch"].autograd.graph.increment_version(value)
