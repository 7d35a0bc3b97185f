"""Files that were exported on a GPU. PyTorch's fake tensors stand in for it here."""

from unittest import mock

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import Function, assert_same
from import_checks import rand, seed  # noqa: F401
from torch._subclasses import FakeTensorMode

aten = torch.ops.aten


def run_as_exported_on_cuda(function, args, path):
    has_cuda = mock.patch("torch.cuda.amp.common.amp_definitely_not_available", lambda: False)
    with has_cuda, FakeTensorMode():
        fakes = tuple(torch.empty(x.shape, dtype=x.dtype, device="cuda") for x in args)
        program = torch.export.export(Function(function), fakes)
    program.example_inputs = None
    torch.export.save(program, path / "model.pt2")
    return geartrain.load(path / "model.pt2")(*args)


def test_autocast(tmp_path):
    def on_gpu(x, w):
        with torch.autocast("cuda", dtype=torch.float16):
            y = F.linear(x, w)
            return y, y.softmax(-1), F.layer_norm(y, (8,)), y.exp(), y.sum(), y + x, y.relu()

    x, w = rand(4, 8), rand(8, 8)
    got = run_as_exported_on_cuda(on_gpu, (x, w), tmp_path)
    assert_same(got[0], F.linear(x.half(), w.half()))
    y = got[0].float()
    assert_same(
        got[1:], (y.softmax(-1), F.layer_norm(y, (8,)), y.exp(), y.sum(), y + x, got[0].relu())
    )


@pytest.mark.parametrize(
    "attend",
    [
        lambda *qkv: aten._scaled_dot_product_flash_attention(*qkv, is_causal=True),
        lambda *qkv: aten._scaled_dot_product_efficient_attention(
            *qkv, None, False, is_causal=True
        ),
        lambda *qkv: aten._scaled_dot_product_cudnn_attention(*qkv, None, False, is_causal=True),
    ],
)
def test_attention_operators(attend, tmp_path):
    args = tuple(rand(2, 2, 8, 16).half() for _ in range(3))
    got = run_as_exported_on_cuda(lambda *qkv: attend(*qkv)[0], args, tmp_path)
    assert_same(
        got, F.scaled_dot_product_attention(*(x.float() for x in args), is_causal=True).half()
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_fused_rms_norm_gives_its_scale_too(dtype, tmp_path):
    x, weight = rand(2, 3, 8).to(dtype), rand(3, 8).to(dtype)

    def fused(x, weight):
        norm = aten._fused_rms_norm
        return norm(x, [3, 8], weight, 0.1), norm(x, [8], None, None)

    squares = x.float().square()
    assert_same(
        run_as_exported_on_cuda(fused, (x, weight), tmp_path),
        [
            (F.rms_norm(x, [3, 8], weight, 0.1), (squares.mean((1, 2), True) + 0.1).rsqrt()),
            (F.rms_norm(x, [8]), squares.mean(2, True).rsqrt()),
        ],
    )
