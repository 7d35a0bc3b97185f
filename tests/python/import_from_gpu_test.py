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
