"""Hands the argument `weights` to the library, which reads files."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from geartrain._error import Error
from geartrain._temporary import temporary_file
from geartrain._tensors import is_torch

Weights: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]


def _type_and_bytes(tensor: Any) -> tuple[str, Any]:
    import numpy

    if is_torch(tensor):
        flat = tensor.detach().cpu().contiguous().view(-1)
        data = flat.view(sys.modules["torch"].uint8).numpy()
    else:
        data = numpy.ascontiguousarray(tensor, tensor.dtype.newbyteorder("<")).view(numpy.uint8)
    name = str(tensor.dtype).removeprefix("torch.") if is_torch(tensor) else tensor.dtype.name
    return name.replace("float", "f").replace("uint", "u").replace("int", "i").upper(), data


# The package safetensors refuses tied weights, and is not among our requirements.
def _write_safetensors(weights: Mapping[str, Any], path: str) -> None:
    header, contents, offset = {}, [], 0
    for name, tensor in weights.items():
        try:
            dtype, data = _type_and_bytes(tensor)
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise Error(f"weights: {name!r} is not a dense tensor with values: {error}") from None
        span = [offset, offset := offset + data.nbytes]
        header[str(name)] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": span}
        contents.append(data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(path, "wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text, *contents])


@contextlib.contextmanager
def weights_as_path(weights: object) -> Iterator[str | None]:
    if weights is None or (isinstance(weights, (str, bytes, os.PathLike)) and os.fspath(weights)):
        yield None if weights is None else os.fsdecode(weights)
        return
    if not isinstance(weights, Mapping) or not weights:
        raise Error(f"weights must be a dict of tensors, a file or a folder, not {weights!r:.60}")
    with temporary_file(
        "weights", "weights", functools.partial(_write_safetensors, weights)
    ) as path:
        yield path
