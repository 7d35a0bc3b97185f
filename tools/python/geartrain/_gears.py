"""Gears without a model: pad and split here, run anything, then trim and join."""

import collections
import json
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from geartrain import _native, _tensors
from geartrain._arguments import encode_config
from geartrain._error import Error

Rebuild = Callable[[Iterator[Any]], Any]


class ResultAxes(NamedTuple):
    """Where a result has its rows (None for nowhere), and the axes to trim to the true length."""

    batch: int | None
    sequence: tuple[int, ...] = ()


class Group(NamedTuple):
    """The padded arguments of one call, and its tensors' shapes without the padding."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    real_shapes: list[list[int]]


def suggest_gears(histogram: Mapping[int, float] | Iterable[int], count: int) -> list[int]:
    """Up to `count` gears with the least padding, for a list of sizes or their counts."""
    try:
        counts = histogram if isinstance(histogram, Mapping) else collections.Counter(histogram)
        sizes = [operator.index(size) for size in counts]
        return _native.suggest_gears(sizes, [float(n) for n in counts.values()], count)
    except (TypeError, ValueError):
        raise Error("give integer sizes with their counts, and a number of gears") from None


def flatten(value: Any) -> tuple[list[Any], Rebuild]:
    """The tensors in nested lists, tuples and dicts, and a function that nests others likewise."""
    if _is_tensor(value):
        return [value], next
    if not isinstance(value, (list, tuple, dict)):
        return [], lambda _: value
    parts = [flatten(item) for item in (value.values() if isinstance(value, dict) else value)]

    def rebuild(tensors: Iterator[Any]) -> Any:
        items = [build(tensors) for _, build in parts]
        if isinstance(value, dict):
            pairs = dict(zip(value, items, strict=True))
            return pairs if isinstance(value, collections.defaultdict) else type(value)(pairs)
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)

    return [tensor for tensors, _ in parts for tensor in tensors], rebuild


class Gears:
    """Pads and splits arguments by the rules of `shape_handling`. It keeps nothing between calls.

    There is no graph here, so what runs in between must ignore the padding by itself.

    Args:
        rules: as under `shape_handling`.
        before: given each `Group`, returns the one to use.
        after: given a group and its result, returns the result to trim.
        flatten: replaces the way that tensors are found in arguments and results. It returns them
            together with the function that rebuilds the value.
    """

    def __init__(
        self,
        rules: Sequence[Mapping[str, Any]] = (),
        before: Callable[[Group], Group] | None = None,
        after: Callable[[Group, Any], Any] | None = None,
        flatten: Callable[[Any], tuple[list[Any], Rebuild]] = flatten,
    ) -> None:
        self._native = _native.Gears(encode_config({"shape_handling": rules}))
        self._before, self._after, self._flatten = before, after, flatten

    def transform(self, /, *args: Any, **kwargs: Any) -> "Groups":
        """The groups to run, which also recover their results."""
        return Groups(self, (args, kwargs))

    def _leaves(self, value: Any) -> tuple[list[Any], Rebuild]:
        found: Any = self._flatten(value)
        if not (isinstance(found, tuple) and len(found) == 2 and callable(found[1])):
            raise Error("flatten must return the tensors and a function that rebuilds the value")
        return list(found[0]), found[1]


class Groups(Sequence[Group]):
    """The record of one transform."""

    def __init__(self, gears: Gears, arguments: Any) -> None:
        self._gears = gears
        tensors, rebuild = gears._leaves(arguments)
        self._layout = json.loads(gears._native.layout([tuple(t.shape) for t in tensors]))
        self._groups: list[Group] = []
        # Each padded copy, the part of an argument that it holds, and a stamp of its contents.
        self._copies: list[tuple[Any, Any, object]] = []
        for layout in self._layout["groups"]:
            parts = [self._part(tensor, i, layout) for i, tensor in enumerate(tensors)]
            fills = map(float, self._layout["fills"])
            padded = list(map(_pad, parts, layout["padded"], fills))
            args, kwargs = rebuild(iter(padded))
            group = Group(args, kwargs, layout["real"])
            self._groups.append(gears._before(group) if gears._before else group)
            pairs = zip(padded, parts, strict=True)
            self._copies += [(copy, part, _stamp(copy)) for copy, part in pairs if copy is not part]

    def __len__(self) -> int:
        return len(self._groups)

    def __getitem__(self, index: Any) -> Any:
        return self._groups[index]

    def recover(self, results: Iterable[Any], axes: Sequence[ResultAxes] | None = None) -> Any:
        """Trims and joins the groups' results, and copies changes to padded arguments back.

        Args:
            results: one for each group, nested in any way.
            axes: one for each tensor of a result. By default the rows are looked for on the rule's
                axis, and nothing is trimmed to the true length.
        """
        results = list(results)
        if len(results) != len(self):
            raise Error(f"there are {len(self)} groups, but {len(results)} results")
        if self._gears._after:
            results = list(map(self._gears._after, self, results))
        leaves = [self._gears._leaves(result) for result in results]
        counts = {len(tensors) for tensors, _ in leaves} | ({len(axes)} if axes else set())
        if len(counts) > 1:
            raise Error("the results and their axes differ in their numbers of tensors")
        columns = enumerate(zip(*(tensors for tensors, _ in leaves), strict=True))
        joined = [self._join(parts, axes[i] if axes else None, i) for i, parts in columns]
        for copy, part, stamp in self._copies:
            if _stamp(copy) != stamp:
                part[...] = copy[tuple(map(slice, part.shape))]
        return leaves[-1][1](iter(joined))

    def _part(self, tensor: Any, index: int, layout: Mapping[str, Any]) -> Any:
        if len(self._layout["groups"]) == 1 or not self._layout["has_rows"][index]:
            return tensor
        return _narrow(tensor, self._layout["batch_axis"], layout["first_row"], layout["rows"])

    def _has_rows(self, parts: Sequence[Any], axis: int | None) -> bool:
        if axis is None or self._layout["batch_axis"] is None:
            return False
        pairs = zip(parts, self._layout["groups"], strict=True)
        return all(0 <= axis < p.ndim and p.shape[axis] == g["padded_rows"] for p, g in pairs)

    def _find_axes(self, parts: Sequence[Any], index: int) -> ResultAxes:
        if self._has_rows(parts, self._layout["batch_axis"]):
            return ResultAxes(self._layout["batch_axis"])
        last = self._layout["groups"][-1]
        for axis in range(
            parts[0].ndim if len(self) > 1 or last["rows"] < last["padded_rows"] else 0
        ):
            if self._has_rows(parts, axis):
                raise Error(f"result {index} may have its rows on axis {axis}; say so with `axes`")
        return ResultAxes(None)

    def _join(self, parts: Sequence[Any], axes: ResultAxes | None, index: int) -> Any:
        batch, sequence = axes or self._find_axes(parts, index)
        for axis in sequence:
            if not all(
                0 <= axis < p.ndim and p.shape[axis] == self._layout["padded_length"] for p in parts
            ):
                raise Error(f"axis {axis} of result {index} does not have the padded length")
            parts = [_narrow(part, axis, 0, self._layout["length"]) for part in parts]
        if batch is None:
            if not all(_same(part, parts[0]) for part in parts[1:]):
                raise Error(f"result {index} has no batch axis and differs from group to group")
            return parts[0]
        if not self._has_rows(parts, batch):
            raise Error(f"axis {batch} of result {index} does not have the groups' rows")
        pairs = zip(parts, self._layout["groups"], strict=True)
        real = [_narrow(part, batch, 0, group["rows"]) for part, group in pairs]
        return real[0] if len(real) == 1 else _library(real[0]).concatenate(real, batch)


def _is_tensor(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return _tensors.is_torch(value) or (
        numpy is not None and isinstance(value, (numpy.ndarray, numpy.generic))
    )


def _library(tensor: Any) -> Any:
    return sys.modules["torch" if _tensors.is_torch(tensor) else "numpy"]


def _narrow(tensor: Any, axis: int, start: int, size: int) -> Any:
    return tensor[(slice(None),) * axis + (slice(start, start + size),)]


def _pad(tensor: Any, shape: list[int], fill: float) -> Any:
    if list(tensor.shape) == shape:
        return tensor
    library = _library(tensor)
    value: Any = fill
    if "bool" in str(tensor.dtype):
        value = fill != 0
    elif "int" in str(tensor.dtype):
        limits = library.iinfo(tensor.dtype)
        value = 0 if math.isnan(fill) else int(min(max(fill, limits.min), limits.max))
    if _tensors.is_torch(tensor):
        padded = tensor.new_full(shape, value)
    else:
        padded = library.full(shape, value, tensor.dtype)
    padded[tuple(map(slice, tensor.shape))] = tensor
    return padded


def _stamp(tensor: Any) -> object:
    """Changes when the tensor is written to."""
    if not _tensors.is_torch(tensor):
        return hash(tensor.tobytes())
    if tensor.is_inference():
        return hash(tensor.cpu().flatten().view(_library(tensor).uint8).numpy().tobytes())
    return tensor._version


def _same(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and ((a == b) | ((a != a) & (b != b))).all())
