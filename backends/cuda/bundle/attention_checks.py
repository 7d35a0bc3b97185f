"""Attention under each kind of mask, against its formula in float64."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import geartrain
import models
import torch
from bench import Bench, as_type, expect_as_close_as_eager, in_float64, load
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

BATCH, HEADS = 2, 6


class Case(NamedTuple):
    queries: int
    keys: int
    mask: Tensor | None = None
    causal: bool = False
    key_heads: int = HEADS


def cases(small: bool, dtype: torch.dtype) -> dict[str, Case]:
    size, cache = (8, 16) if small else (128, 1024)
    odd = size - 3
    padding = (torch.arange(size) < torch.tensor([[size], [odd]]))[:, None, None]
    scattered = torch.rand(BATCH, 1, size, size) < 0.6
    scattered[..., 1] = True
    empty_rows = scattered & (torch.arange(size) % 5 != 2)[:, None]
    return {
        "no mask": Case(size, size),
        "causal": Case(size, size, causal=True),
        "causal, fewer queries, shared keys": Case(odd, 2 * size, causal=True, key_heads=2),
        "padding": Case(size, size, padding),
        "boolean": Case(size, size, scattered),
        "boolean, odd sizes": Case(odd - 2, odd, scattered[0, 0, : odd - 2, :odd].clone()),
        "boolean, rows wholly masked": Case(size, size, empty_rows),
        "a bias for each head": Case(size, size, torch.randn(1, HEADS, size, size).to(dtype)),
        "additive, rows wholly masked": Case(size, size, added(empty_rows, -math.inf, dtype)),
        "additive, the lowest number": Case(size, size, added(padding, lowest(dtype), dtype)),
        "one query": Case(1, cache, torch.arange(cache)[None] < cache // 3, key_heads=2),
        "one query, one row wholly masked": Case(
            1, cache, (torch.arange(cache) < torch.tensor([[0], [odd]]))[:, None, None], key_heads=2
        ),
    }


def lowest(dtype: torch.dtype) -> float:
    return float(torch.finfo(dtype).min)


def added(visible: Tensor, hidden: float, dtype: torch.dtype) -> Tensor:
    return torch.zeros(visible.shape, dtype=dtype).masked_fill(~visible, hidden)


def operands(bench: Bench, case: Case, dtype: torch.dtype) -> list[Tensor]:
    keys = (BATCH, case.key_heads, case.keys)
    shapes = [(BATCH, HEADS, case.queries), keys, keys]
    return [torch.randn(*shape, 8 if bench.small else 64).to(dtype) for shape in shapes]


@contextlib.contextmanager
def by_formula() -> Iterator[None]:
    """In the operands' own type. PyTorch's fused kernels disagree on rows with nothing visible."""
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(False)


def forward(bench: Bench, dtype_name: str) -> None:
    dtype = getattr(torch, dtype_name)
    chosen = cases(bench.small, dtype)
    if dtype != torch.float16:
        # Such a row is the mean of the values, since that number swallows the scores.
        rows = chosen["boolean, rows wholly masked"]
        assert rows.mask is not None
        chosen["rows of the lowest number"] = rows._replace(
            mask=added(rows.mask, lowest(dtype), dtype)
        )
    for title, case in chosen.items():
        module = models.Attention(case.causal)
        args = (*operands(bench, case, dtype), *([] if case.mask is None else [case.mask]))
        with bench.case(title):
            expect_result(bench, module, args)


def expect_result(bench: Bench, module: nn.Module, args: tuple[Tensor, ...]) -> Tensor:
    """For a module without weights. Gives our result."""
    model, args = load(module, args), bench.placed(args)
    with by_formula():
        eager, exact = module(*args), module(*as_type(args, torch.float64))
    ours = model(*args)
    expect_as_close_as_eager(ours, eager, exact)
    return ours


def gradients(bench: Bench, dtype_name: str) -> None:
    dtype = getattr(torch, dtype_name)
    for title, case in cases(bench.small, dtype).items():
        query, key, value = operands(bench, case, dtype)
        module = models.Learned(models.Attention(case.causal), [query, key, value])
        args = (torch.randn_like(query), *([] if case.mask is None else [case.mask]))
        with bench.case(title):
            expect_gradients(bench, module, args)


def expect_gradients(bench: Bench, module: models.Learned, args: tuple[Tensor, ...]) -> None:
    trainer = geartrain.Trainer(torch.export.export(module, args), device="cuda")
    module, args = module.to(bench.place), bench.placed(args)
    _, ours = trainer.gradients(*args)
    eager = gradients_of(module, args)
    exact = gradients_of(in_float64(module), as_type(args, torch.float64))
    for name in eager:
        expect_as_close_as_eager(ours[name].to(bench.place), eager[name], exact[name])


def gradients_of(module: Any, args: tuple[Tensor, ...]) -> dict[str, Tensor]:
    with by_formula():
        module(*args).backward()
    return {name: weight.grad for name, weight in module.named_parameters()}
