"""A graph computes the new values of inputs from the old, which is wrong if they share memory."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from geartrain._error import Error


class _Extent(NamedTuple):
    begin: int
    end: int
    place: int


def refuse_overlap(args: Sequence[Any], changed: Collection[int]) -> None:
    extents = []
    for place, x in enumerate(args):
        if _has_memory(x):
            # data_ptr() would count as a write to a frozen weight.
            begin = torch._C._data_address(x) + x.storage_offset() * x.element_size()
            extents.append(_Extent(begin, begin + _span(x) * x.element_size(), place))
    for cluster in _clusters(extents):
        if any(extent.place in changed for extent in cluster) and _shares(cluster, args, changed):
            raise Error(
                "the compiled function changes a tensor that shares memory with another of its "
                "inputs; pass a copy of one"
            )


def _has_memory(x: Any) -> bool:
    plain = isinstance(x, Tensor) and not is_traceable_wrapper_subclass(x)
    return plain and x.layout == torch.strided and x.numel() > 0


def _span(x: Tensor) -> Any:
    if x.is_contiguous():
        return x.numel()
    return 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))


def _clusters(extents: Iterable[_Extent]) -> Iterator[list[_Extent]]:
    """The groups of several extents that are chained together by their overlaps."""
    cluster: list[_Extent] = []
    end = 0
    for extent in sorted(extents):
        if extent.begin >= end:
            if len(cluster) > 1:
                yield cluster
            cluster = []
        cluster.append(extent)
        end = max(end, extent.end)
    if len(cluster) > 1:
        yield cluster


def _shares(cluster: Sequence[_Extent], args: Sequence[Any], changed: Collection[int]) -> bool:
    first = cluster[0].begin
    unit = math.gcd(*(n for e in cluster for n in (e.begin - first, args[e.place].element_size())))
    size = (max(extent.end for extent in cluster) - first) // unit
    written = torch.zeros(size, dtype=torch.bool, device="cpu")
    for begin, _, place in sorted(cluster, key=lambda extent: extent.place not in changed):
        x = args[place]
        units = x.element_size() // unit
        strides = [stride * units for stride in x.stride()]
        covered = written.as_strided((*x.shape, units), (*strides, 1), (begin - first) // unit)
        if covered.any():
            return True
        if place in changed:
            covered.fill_(True)
    return False
