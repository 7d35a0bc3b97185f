"""Seeded draws of what goes to cuDNN and cuBLASLt, forward and backward, against float64.

The libraries pick a kernel by shape, dtype and alignment, and a wrong one gives no error. So the
sizes lie on both sides of the tiles' edges.
"""

import math
import random
from collections.abc import Callable
from typing import NamedTuple

import models
import torch
import torch.nn.functional as F
from attention_checks import added, expect_gradients, expect_result, lowest
from bench import Bench, as_type
from torch import Tensor, nn

DRAWS = 16


class Draw(NamedTuple):
    title: str
    function: Callable[..., Tensor]
    learned: list[Tensor]
    fixed: tuple[Tensor, ...] = ()
    # Rounding decides which side of a kink a value is on, and with it the whole slope.
    is_smooth: bool = True


def attention(pick: random.Random, small: bool) -> Draw:
    dtype = pick.choice([torch.bfloat16, torch.float16])
    lengths = [5, 19] if small else [17, 33, 64, 75, 100, 128, 130, 192, 257, 320]
    queries, keys = pick.choice([1, *lengths]), pick.choice(lengths)
    batch, groups, members = pick.randint(1, 3), pick.randint(2, 3), pick.choice([1, 1, 2])
    depth = 8 if small else pick.choice([32, 40, 64, 64, 80, 128])
    heads = groups * members
    sizes = [(heads, queries), (groups, keys), (groups, keys)]
    q, k, v = (torch.randn(batch, *size, depth) for size in sizes)
    # Scores near -100 overflow the weight of any key that merely fills up a tile.
    is_low = pick.random() < 0.25
    if is_low:
        q[..., 0], k[..., 0] = 10 * depth**0.25, -10 * depth**0.25
    kind = pick.choice(["none", "causal", "flags", "flags", "infinite", "lowest", "bias"])
    kind = "none" if (kind, queries) == ("causal", 1) else kind
    shape = [*(pick.choice([1, size]) for size in (batch, heads, queries)), keys]
    visible = torch.rand(shape) < 0.7
    visible[..., 1:3] = True  # With one key, the gradient of a query is zero.
    if math.prod(shape) > keys:
        visible.view(-1, keys)[0] = False
    masks = {
        "flags": visible,
        "infinite": added(visible, -math.inf, dtype) + torch.randn(shape).to(dtype),
        "lowest": added(visible, lowest(dtype), dtype),
        "bias": torch.randn(shape).to(dtype),
    }
    fixed = (masks[kind],) if kind in masks else ()
    title = f"{dtype} {[*q.shape]} {[*k.shape]} {kind} {shape if fixed else ''}{' low' * is_low}"
    return Draw(title, models.Attention(kind == "causal"), [*as_type([q, k, v], dtype)], fixed)


def convolution(pick: random.Random, small: bool) -> Draw:
    dtype = pick.choice([torch.bfloat16, torch.bfloat16, torch.float16, torch.float32])
    rank, groups = pick.choice([1, 2, 2, 2, 3]), pick.choice([1, 1, 1, 2])
    inputs = groups * pick.choice([3, 8] if small else [1, 3, 8, 20, 64, 72])
    outputs = groups * pick.choice([8] if small else [18, 24, 33, 64, 128])
    side = 5 if small else pick.choice([[50, 129], [7, 14, 29], [6, 9]][rank - 1])
    size, stride, dilation = pick.choice([1, 2, 3, 3, 5]), pick.choice([1, 2]), pick.choice([1, 2])
    how = {"stride": stride, "padding": size // 2 * dilation, "dilation": dilation}
    transposed = pick.random() < 0.2
    convolve = getattr(F, f"conv{'_transpose' * transposed}{rank}d")
    channels = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    x, bias = torch.randn(pick.randint(1, 3), inputs, *[side] * rank), torch.randn(outputs)
    weight = torch.randn(*channels, *[size] * rank) / math.sqrt(inputs * size**rank)
    activation = pick.choice([nn.Identity(), nn.ReLU(), nn.ReLU6(), nn.SiLU(), nn.GELU()])

    def function(x: Tensor, weight: Tensor, bias: Tensor, *residual: Tensor) -> Tensor:
        return activation(sum(residual, convolve(x, weight, bias, groups=groups, **how)))

    residual = [torch.randn_like(function(x, weight, bias))] * pick.randint(0, 1)
    title = f"{dtype} {convolve.__name__} {[*x.shape]} {[*weight.shape]} {how} {activation}"
    learned = [*as_type([x, weight, bias, *residual], dtype)]
    return Draw(title, function, learned, is_smooth=not isinstance(activation, nn.ReLU | nn.ReLU6))


def matmul(pick: random.Random, small: bool) -> Draw:
    dtype = pick.choice([torch.bfloat16, torch.bfloat16, torch.float16, torch.float32])
    sizes = [17, 24] if small else [33, 50, 64, 100, 129, 768, 2050]
    rows, depth, columns = pick.choice([1, 3, 5, *sizes]), pick.choice(sizes), pick.choice(sizes)
    batch = pick.choice([(), (), (3,)])
    # A slice leaves the first factor off its alignment.
    skipped = pick.choice([0, 0, 1, 8])
    x = torch.randn(*batch, rows, skipped + depth)
    weight = torch.randn(*pick.choice([(), batch]), columns, depth) / math.sqrt(depth)
    shapes = [shape for shape in [(columns,), (*batch, rows, columns)] if pick.random() < 0.6]
    activation = pick.choice([nn.Identity(), nn.GELU("tanh"), nn.GELU()])

    def function(x: Tensor, weight: Tensor, *addends: Tensor) -> Tensor:
        return activation(sum(addends, x[..., skipped:] @ weight.mT))

    title = f"{dtype} {[*x.shape]} {[*weight.shape]} + {shapes} {activation}"
    return Draw(title, function, [*as_type([x, weight, *map(torch.randn, shapes)], dtype)])


def check(bench: Bench, draw: Draw) -> None:
    result = expect_result(bench, models.Function(draw.function), (*draw.learned, *draw.fixed))
    slope = torch.randn(result.shape).to(result.dtype)
    if draw.is_smooth:
        expect_gradients(bench, models.Learned(draw.function, draw.learned), (slope, *draw.fixed))


def sweep(bench: Bench, op: str, seed: str) -> None:
    make = {"attention": attention, "convolution": convolution, "matmul": matmul}[op]
    pick = random.Random(int(seed))
    for _ in range(1 if bench.small else DRAWS):
        draw = make(pick, bench.small)
        with bench.case(draw.title):
            check(bench, draw)
