"""Each operator that PyTorch's quantizers leave in a program gives PyTorch's very numbers."""

import geartrain
import pytest
import torch
import torch.ao.quantization.fx._decomposed  # noqa: F401  Defines the operators.
from import_checks import awkward, exported, rand, seed  # noqa: F401
from torch.utils._pytree import tree_leaves
from torchao.quantization import quant_primitives as ao

ops = torch.ops.quantized_decomposed
RANGES = [(0, 255, torch.uint8), (-128, 127, torch.int8), (-8, 7, torch.int8)]
WIDE_RANGES = [(-32768, 32767, torch.int16), (-(2**20), 2**20, torch.int32)]
FLOATS = [torch.float32, torch.bfloat16]


def check_exactly(function, *args):
    got = geartrain.load(exported(function, *args))(*args)
    want = tree_leaves(function(*args))
    torch.testing.assert_close(list(got), want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_per_tensor(dtype):
    def calls(x, scale, zero):
        for low, high, kind in RANGES + WIDE_RANGES:
            for grid in ((0.5, 3), (0.0123, 0), (scale, zero)):
                codes = ops.quantize_per_tensor(x, *grid, low, high, kind)
                yield (
                    codes,
                    ops.dequantize_per_tensor(codes, *grid, low, high, kind, out_dtype=dtype),
                )

    ties = torch.arange(-9, 9) / 4
    x = torch.cat([awkward()[:-1], ties, rand(200)]).to(dtype)
    scale = torch.tensor([0.037], dtype=torch.float64)
    check_exactly(lambda *args: list(calls(*args)), x, scale, torch.tensor([5]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_chosen_for_a_tensor(dtype):
    def calls(x):
        for choose in (ops.choose_qparams, ops.choose_qparams_symmetric):
            for low, high, kind in RANGES:
                for part in (x, x.abs(), x * 0):
                    grid = choose.tensor(part, low, high, 1e-4, kind)
                    yield grid, ops.quantize_per_tensor.tensor(part, *grid, low, high, kind)

    check_exactly(lambda x: list(calls(x)), rand(5, 33).to(dtype))


@pytest.mark.parametrize("scale_type", [torch.float32, torch.float64, torch.bfloat16])
def test_per_channel_and_group(scale_type):
    def calls(x, scales, zeros):
        for low, high, kind in RANGES + WIDE_RANGES[1:]:
            # Zero points of the codes' own type make the difference wrap around.
            for zero in (zeros, zeros.to(kind)):
                grid = scales[:, 0], zero[:, 0], 0, low, high, kind
                codes = ops.quantize_per_channel(x, *grid)
                yield codes, ops.dequantize_per_channel(codes, *grid)
                grid = scales, zero, low, high, kind, 16
                codes = ops.quantize_per_channel_group(x, *grid)
                yield codes, ops.dequantize_per_channel_group(codes, *grid, torch.float32)
        codes = x.t().to(torch.int8)
        yield ops.dequantize_per_channel(codes, scales[:, 1], None, 1, -128, 127, torch.int8)

    scales = (torch.rand(6, 2) / 50 + 0.001).to(scale_type)
    check_exactly(
        lambda *args: list(calls(*args)), rand(6, 32) * 3, scales, torch.randint(7, (6, 2))
    )


def test_per_token():
    def calls(x):
        for choose in (ops.choose_qparams_per_token, ops.choose_qparams_per_token_asymmetric):
            grid = *choose(x, torch.int8), -128, 127, torch.int8
            codes = ops.quantize_per_token(x, *grid)
            yield codes, ops.dequantize_per_token(codes, *grid, torch.float32)

    x = rand(2, 5, 40)
    x[0, 0], x[0, 1] = 0, x[0, 1].abs()
    check_exactly(lambda x: list(calls(x)), x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("block", [(1, 1, 32), (1, 2, 8), (3, 4, 32)])
def test_torchao_blocks(dtype, block):
    def calls(x):
        for mapping in ao.MappingType:
            for low, high, kind in [(None, None, torch.int8), (0, 15, torch.uint8)]:
                if low == 0 and mapping.name == "SYMMETRIC_NO_CLIPPING_ERR":
                    continue  # It divides by the least code.
                grid = ao.choose_qparams_affine(x, mapping, block, kind, low, high, keepdim=not low)
                codes = ao.quantize_affine(x, block, *grid, kind, low, high)
                back = ao.dequantize_affine(
                    codes, block, *grid, kind, low, high, output_dtype=dtype
                )
                yield grid, codes, back

    check_exactly(lambda x: list(calls(x)), rand(3, 4, 32).to(dtype))


def test_products_of_bytes_that_are_inputs():
    a, b = (torch.randint(-128, 128, (32, 2048), dtype=torch.int8) for _ in range(2))
    a[0] = b[0] = 127  # float32 does not hold this sum.
    check_exactly(lambda a, b: torch._int_mm(a, b.t()), a, b)
    x, scales = torch.randint(-4, 4, (3, 2048)).float(), 2.0 ** torch.randint(-3, 3, (32,))
    check_exactly(torch._weight_int8pack_mm, x, b, scales)


def test_weights_in_a_processors_own_arrangement_are_refused():
    packed = torch._convert_weight_to_int4pack_for_cpu(torch.randint(16, (64, 64)).int(), 1)
    path = exported(
        lambda x, grid: torch._weight_int4pack_mm_for_cpu(x, packed, 32, grid),
        rand(2, 64),
        rand(2, 64, 2),
    )
    with pytest.raises(geartrain.Error, match="int4pack_mm_for_cpu.*IntxWeightOnlyConfig"):
        geartrain.load(path)
