"""Expresses PyTorch's backward operators through forward ones, which are what geartrain imports."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from geartrain._torch.rewrites import losses

aten = torch.ops.aten


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    core = core_aten_decompositions().items()
    table = {
        op: rule for op, rule in core if "backward" in op.name() and "attention" not in op.name()
    }
    table |= get_decompositions(
        [
            aten.native_batch_norm_backward,
            aten._native_batch_norm_legit_functional,
            aten.native_group_norm_backward,
            aten.native_layer_norm_backward,
            aten._safe_softmax,
        ]
    )
    table |= losses()
    return table | {
        aten.convolution_backward.default: _convolution_backward,
        aten.avg_pool2d_backward.default: _average_pool_backward,
        aten.max_pool2d_with_indices_backward.default: _max_pool_backward,
    }


def _pair(values: Sequence[int], count: int = 2) -> list[int]:
    return list(values) * count if len(values) == 1 else list(values)


def _spread(
    gradient: Tensor,
    weight: Tensor,
    x: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    """The gradient of a convolution's input."""
    sizes = zip(
        x.shape[2:], gradient.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True
    )
    rest = [n + 2 * p - (out - 1) * s - d * (k - 1) - 1 for n, out, k, s, p, d in sizes]
    return aten.convolution(gradient, weight, None, stride, padding, dilation, True, rest, groups)


def _of_filter(
    gradient: Tensor,
    weight: Tensor,
    x: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    """A convolution of the input with the gradient, in which the batch is the channels."""
    images = x.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    none = [0] * len(stride)
    full = aten.convolution(
        images, gradient.transpose(0, 1), None, dilation, padding, stride, False, none, groups
    )
    return full.transpose(0, 1)[(..., *map(slice, weight.shape[2:]))]


def _convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, *settings: Any) -> Any:
    _, stride, padding, dilation, transposed, _, groups, wanted = settings
    steps, pads, gaps = (_pair(values, x.ndim - 2) for values in (stride, padding, dilation))
    if transposed:
        of_x = aten.convolution(
            gradient, weight, None, steps, pads, gaps, False, [0] * len(steps), groups
        )
        of_x = of_x[(..., *map(slice, x.shape[2:]))]
        of_weight = _of_filter(x, weight, gradient, steps, pads, gaps, groups)
    else:
        of_x = _spread(gradient, weight, x, steps, pads, gaps, groups)
        of_weight = _of_filter(gradient, weight, x, steps, pads, gaps, groups)
    found = (of_x, of_weight, gradient.sum([0, *range(2, x.ndim)]))
    return tuple(
        g.contiguous() if is_wanted else None for g, is_wanted in zip(found, wanted, strict=True)
    )


def _average_pool_backward(gradient: Tensor, x: Tensor, *settings: Any) -> Any:
    window, stride, padding, ceil_mode, counts_padding, divisor = settings
    if ceil_mode or x.ndim != 4 or not (counts_padding or divisor or not any(padding)):
        return NotImplemented
    height, width = _pair(window)
    weight = x.new_full((x.shape[1], 1, height, width), 1 / (divisor or height * width))
    return _spread(gradient, weight, x, _pair(stride or window), _pair(padding), [1, 1], x.shape[1])


def _max_pool_backward(gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    places = settings[-1].flatten(-2)
    zeros = x.new_zeros(*x.shape[:-2], x.shape[-2] * x.shape[-1])
    return zeros.scatter_add(-1, places, gradient.flatten(-2)).view(x.shape)
