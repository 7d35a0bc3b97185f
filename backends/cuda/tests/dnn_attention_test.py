"""Attention through cuDNN."""

import math
import os
import subprocess
import sys

import double
import pytest
import torch
from helpers import ir_file, run_command
from torch.utils._pytree import tree_leaves

NAMES = {torch.bfloat16: "bf16", torch.float16: "f16", torch.bool: "bool"}


def assert_near(got, want):
    """Weights are rounded to the half type before they are summed, so errors do not scale down."""
    for mine, exact in zip(tree_leaves(got), want, strict=True):
        allowed = 1.5 * torch.finfo(mine.dtype).eps * float(exact.abs().max())
        torch.testing.assert_close(mine.double(), exact.detach(), rtol=0, atol=allowed)


def mask_of(kind, shape, dtype):
    """The first row drops every key. Others lose their first keys, as with padding on the left."""
    keeps = torch.rand(shape) < 0.7
    keeps[..., : shape[-1] // 2] = False
    keeps.view(-1, shape[-1])[0] = False
    if kind == "flags":
        return keeps
    dropped = {"infinite": -math.inf, "lowest": torch.finfo(dtype).min}[kind]
    return torch.randn(shape).to(dtype).masked_fill(~keeps, dropped)


def expected(q, k, v, mask, causal, scale):
    """In float64, but a mask absorbs a score as it does in eager's float32."""
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * scale
    if mask is not None and mask.dtype == torch.bool:
        scores = scores.masked_fill(~mask, -math.inf)
    elif mask is not None:
        scores = (scores.float() + mask.float()).double()
    if causal:
        scores = scores.masked_fill(~torch.ones_like(scores, dtype=torch.bool).tril(), -math.inf)
    empty = (scores == -math.inf).all(-1, keepdim=True)
    return scores.masked_fill(empty, 0).softmax(-1).masked_fill(empty, 0) @ v


def job(
    sizes=(2, 4, 2, 19, 16),
    depths=(8, 16),
    dtype=torch.bfloat16,
    mask=None,
    causal=False,
    backward=False,
    scale=0.25,
    shift=0,
):
    """IR, its inputs and its results. Heads lie side by side, and keys are a part of a cache."""
    torch.manual_seed(0)
    batch, heads, groups, queries, keys = sizes
    shapes = {
        "q": (batch, queries, heads, depths[0]),
        "k": (batch, groups, keys + 3, depths[0]),
        "v": (batch, keys, groups, depths[1]),
        **({"g": (batch, queries, heads, depths[1])} if backward else {}),
    }
    inputs = {name: torch.randn(shape).to(dtype) for name, shape in shapes.items()}
    inputs["q"] += shift
    inputs["k"] -= shift
    if mask:
        inputs["m"] = mask_of(*mask, dtype)
    lines = [f"%{name} = input : {NAMES[x.dtype]}{list(x.shape)}" for name, x in inputs.items()]
    swap = "{permutation = [0, 2, 1, 3]}"
    lines += [f"%{name}t = transpose(%{name}) {swap}" for name in shapes if name != "k"]
    part = [batch, groups, keys, depths[0]]
    lines.append(f"%kt = slice(%k) {{starts = [0, 0, 1, 0], shape = {part}, steps = [1, 1, 1, 1]}}")
    last, attributes = ", %m" if mask else "", f"scale = {scale}, causal = {int(causal)}"
    q, k, v = inputs["q"].transpose(1, 2), inputs["k"][:, :, 1:-2], inputs["v"].transpose(1, 2)
    leaves = [x.double().requires_grad_() for x in (q, k, v)]
    output = expected(*leaves, inputs.get("m"), causal, scale).transpose(1, 2)
    if backward:
        lines += [
            "%s = constant {data = [0]} : i64[1, 1, 1, 1]",
            f"%a, %b, %c = attention_gradient(%qt, %kt, %vt, %s, %gt{last})",
            f"{{{attributes}, dropout = 0}} output(%a) output(%b) output(%c)",
        ]
        want = torch.autograd.grad(output, leaves, inputs["g"].double())
    else:
        lines.append(f"%y = attention(%qt, %kt, %vt{last}) {{{attributes}}}")
        lines.append(f"%z = transpose(%y) {swap} output(%z)")
        want = [output]
    return ir_file("\n".join(lines)), list(inputs.values()), [x.detach() for x in want]


def check(**case):
    """Gives the numbers of cuDNN's calls and of our kernels."""
    path, inputs, want = job(**case)
    model, names = double.load(path), ["cudnnBackendExecute", "cuLaunchKernel"]
    before = [double.calls(name) for name in names]
    assert_near(model(*inputs), want)
    return [double.calls(name) - count for name, count in zip(names, before, strict=True)]


CASES = {
    "plain": ({}, 0),
    "float16": ({"dtype": torch.float16, "causal": True}, 0),
    "causal with more keys": ({"sizes": (1, 2, 1, 17, 23), "causal": True}, 0),
    "flags": ({"mask": ("flags", (2, 1, 19, 16)), "causal": True}, 1),
    "one flag for all keys": ({"mask": ("flags", (2, 4, 19, 1))}, 1),
    "padding": ({"mask": ("flags", (2, 1, 1, 16))}, 1),
    "infinite bias": ({"mask": ("infinite", (1, 4, 19, 16))}, 1),
    "lowest bias": ({"mask": ("lowest", (2, 1, 19, 16))}, 1),
    "half a tile": ({"sizes": (1, 1, 1, 17, 64), "mask": ("lowest", (1, 1, 17, 64))}, 1),
}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_cudnn_reads_heads_in_place_and_a_mask_costs_one_kernel(name, backward):
    case, kernels = CASES[name]
    assert check(**case, backward=backward) == [1 + backward, kernels]


@pytest.mark.parametrize("backward", [False, True])
def test_one_row_of_biases_is_copied_for_each_query_of_a_backward_pass(backward):
    counts = check(mask=("lowest", (2, 1, 1, 16)), causal=True, backward=backward)
    assert counts == [1 + backward, 1 + backward]


def test_layers_that_share_a_bool_mask_share_its_kernel():
    torch.manual_seed(0)
    x, mask = torch.randn(2, 2, 19, 8).bfloat16(), mask_of("flags", (2, 1, 1, 19), None)
    model = double.load(
        ir_file(
            "%x = input : bf16[2, 2, 19, 8] %m = input : bool[2, 1, 1, 19] %n = not(%m)"
            "%a = attention(%x, %x, %x, %n) {scale = 0.5} output(%a)"
            "%b = attention(%x, %x, %x, %n) {scale = 0.25} output(%b)"
        )
    )
    before = double.calls("cuLaunchKernel")
    want = [expected(*[x.double()] * 3, mask, False, scale) for scale in (0.5, 0.25)]
    assert_near(model(x, ~mask), want)
    assert double.calls("cuLaunchKernel") == before + 1


def test_rows_that_cudnn_cannot_read_are_copied():
    torch.manual_seed(0)
    x = torch.randn(1, 2, 8, 17).bfloat16()
    path = ir_file(
        "%x = input : bf16[1, 2, 8, 17] %q = transpose(%x) {permutation = [0, 1, 3, 2]}"
        "%y = attention(%q, %q, %q) {scale = 0.5}"
        "%z = transpose(%y) {permutation = [0, 1, 3, 2]} output(%z)"
    )
    before = double.calls("cudnnBackendExecute")
    want = expected(*[x.mT.double()] * 3, None, False, 0.5).mT
    assert_near(double.load(path)(x), [want])
    assert double.calls("cudnnBackendExecute") == before + 1


def test_a_backward_pass_goes_in_pieces_that_suit_the_memory():
    case = "sizes=(2, 4, 2, 64, 64), mask=('lowest', (2, 1, 64, 64)), backward=True"
    program = f"import {__name__} as test; print(test.check({case}))"
    settings = double.environment(CAPACITY=1 << 20) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], env=settings, capture_output=True)
    assert done.stdout == b"[5, 1]\n", done.stderr.decode()


@pytest.mark.parametrize(
    "case, setting",
    [
        ({"depths": (12, 8)}, ("DECLINE", 0)),
        ({"scale": -0.25}, ("DECLINE", 0)),
        ({"backward": True, "mask": ("lowest", (2, 1, 19, 16))}, ("DECLINE", 1)),
        (
            {"backward": True, "sizes": (1, 2, 2, 1, 33), "mask": ("flags", (1, 2, 1, 33))},
            ("DECLINE", 0),
        ),
        ({"backward": True}, ("DNN_VERSION", 91500, 91900)),
        ({}, ("DNN_VERSION", 90800, 91900)),
    ],
)
def test_our_kernels_take_what_cudnn_cannot(case, setting):
    with double.setting(*setting):
        assert check(**case) == [0, 1 + case.get("backward", 0)]


def test_the_slower_kernel_is_announced():
    path = job(sizes=(1, 2, 2, 19, 16), depths=(12, 8))[0]
    said = run_command("bench", path, "--device", "cuda", "--runs", 1).stderr
    assert "slower kernel: cuDNN takes heads of up to 128, in multiples of 8" in said
