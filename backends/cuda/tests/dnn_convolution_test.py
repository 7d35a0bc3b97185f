"""Convolutions through cuDNN, with their epilogues."""

import copy
import math

import double
import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, export_to_file, ir_file, report
from torch import nn


class Residual(nn.Sequential):
    def forward(self, x):
        return F.relu(super().forward(x) + x)


class Widened(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(x.float(), self.weight.float(), groups=self.groups)


def normed(*arguments, **options):
    conv = nn.Conv2d(*arguments, **options, bias=False)
    norm = nn.BatchNorm2d(conv.out_channels)
    for statistic in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
        nn.init.uniform_(statistic, 0.5, 2)
    return conv, norm


def job(make, shape, dtype=torch.bfloat16):
    torch.manual_seed(0)
    module, x = make().eval().requires_grad_(False).to(dtype), torch.randn(shape).to(dtype)
    return module, x, export_to_file(module, (x,))


def check(make, shape, dtype=torch.bfloat16):
    """Gives the numbers of cuDNN's calls and of our kernels."""
    module, x, path = job(make, shape, dtype)
    model, names = double.load(path), ["cudnnBackendExecute", "cuLaunchKernel"]
    before = [double.calls(name) for name in names]
    got = model(x)
    counts = [double.calls(name) - count for name, count in zip(names, before, strict=True)]
    want = copy.deepcopy(module).double()(x.double()) if got.dtype == dtype else module(x)
    # Each layer rounds, and a later one may take off most of what it gave.
    allowed = max(1.5 * torch.finfo(got.dtype).eps, 1e-5) * float(want.abs().max())
    torch.testing.assert_close(got.double(), want.double(), rtol=0, atol=allowed)
    return counts


CASES = {
    "stem": (lambda: nn.Sequential(*normed(3, 8, 7, 2, 3), nn.ReLU()), (1, 3, 9, 8)),
    "residual": (lambda: Residual(*normed(8, 8, 1)), (2, 8, 3, 4)),
    "clamp": (lambda: nn.Sequential(*normed(8, 16, 1), nn.ReLU6()), (2, 8, 3, 4)),
    "bias": (lambda: nn.Conv2d(3, 8, 4, 4), (1, 3, 8, 8)),
    "one axis": (lambda: nn.Sequential(nn.Conv1d(12, 8, 3, 2, 1), nn.GELU()), (2, 12, 9)),
    "three axes": (lambda: nn.Sequential(nn.Conv3d(8, 5, 2), nn.SiLU()), (1, 8, 3, 4, 3)),
    "groups": (lambda: nn.Sequential(nn.Conv2d(6, 4, 3, groups=2), nn.ReLU()), (1, 6, 5, 4)),
    "no formula": (lambda: nn.Sequential(nn.Conv2d(8, 8, 1), nn.Hardswish()), (1, 8, 3, 4)),
    "float32 sums": (lambda: Widened(8, 8, 3), (1, 8, 5, 4)),
    "float32 sums of odd groups": (lambda: Widened(6, 4, 3, groups=2), (1, 6, 5, 4)),
}


@pytest.mark.parametrize("name", CASES)
def test_half_precision_convolutions_are_one_call(name):
    assert check(*CASES[name])[0] == 1


@pytest.mark.parametrize("name", ["residual", "bias", "one axis"])
def test_the_epilogue_follows_where_cudnn_compiles_nothing(name):
    with double.setting("DNN_COMPILES", 0, afterwards=1):
        assert check(*CASES[name], torch.float16)[0] == 1


def test_the_generated_kernel_takes_the_epilogue_too():
    with double.setting("DECLINE", 1):
        assert check(*CASES["one axis"])[0] == 0


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: nn.Sequential(*normed(16, 16, 3, 2, 1, groups=16), nn.Hardswish()), (2, 16, 5, 6)),
        (lambda: nn.Conv1d(6, 6, 4, dilation=2, padding=5, groups=6), (1, 6, 7)),
    ],
)
def test_a_depthwise_convolution_is_one_kernel_between_the_changes_of_layout(make, shape):
    assert check(make, shape) == [0, 3]


def test_a_filter_with_a_bias_stays_in_half_precision():
    path = job(lambda: nn.Conv2d(64, 64, 3), (1, 64, 3, 3))[2]
    widened_bytes = 64 * 64 * 3 * 3 * 4
    (plan,) = report("memory", path, "--device", "cuda")["plans"]
    assert plan["peak"]["bytes"] < widened_bytes


@pytest.mark.parametrize("channels, kernels", [(5, 2), (3, 3)])
def test_cudnn_takes_the_norm_the_residual_and_the_relu_but_not_over_a_picture(channels, kernels):
    """Two of our kernels change the layout, at either end."""

    def make():
        return nn.Sequential(*normed(channels, 8, 3), nn.ReLU6(), Residual(*normed(8, 8, 1)))

    assert check(make, (2, channels, 5, 4)) == [2, kernels]


def test_few_long_sums_take_a_precompiled_engine():
    before = double.calls("CompileDnnKernel")
    assert check(lambda: Residual(*normed(64, 64, 3, 1, 1)), (1, 64, 2, 3)) == [1, 3]
    assert double.calls("CompileDnnKernel") == before


def test_a_nan_survives_the_relu():
    module, x, path = job(lambda: nn.Sequential(nn.Conv2d(8, 8, 1), nn.ReLU()), (1, 8, 2, 3))
    x[0, 0, 0, 0] = math.nan
    assert_same(double.load(path)(x), module(x), 2e-2)


def test_equal_layers_share_a_plan():
    def compilations(layers):
        path = job(
            lambda: nn.Sequential(*[Residual(*normed(8, 8, 1)) for _ in range(layers)]),
            (1, 8, 2, 3),
        )[2]
        before = double.calls("CompileDnnKernel")
        double.load(path)
        return double.calls("CompileDnnKernel") - before

    assert compilations(4) == compilations(2) > 0


@pytest.mark.parametrize("widens", [False, True])
def test_the_gradient_of_a_filter(widens):
    torch.manual_seed(0)
    x, gradient = torch.randn(2, 8, 6, 5).bfloat16(), torch.randn(2, 4, 3, 3).bfloat16()
    dtype = "f32" if widens else "bf16"
    path = ir_file(
        "%x = input : bf16[2, 8, 6, 5] %g = input : bf16[2, 4, 3, 3]"
        f"%a = convert(%x) {{dtype = {dtype}}} %b = convert(%g) {{dtype = {dtype}}}"
        "%w = filter_gradient(%a, %b) {strides = [2, 2], dilations = [1, 1], shape = [4, 8, 3, 3],"
        "input_dilations = [1, 1], low = [1, 1], high = [1, 1]} %y = neg(%w) output(%y)"
    )
    want = -nn.grad.conv2d_weight(x.double(), (4, 8, 3, 3), gradient.double(), 2, 1)
    before = double.calls("cudnnBackendExecute")
    got = double.load(path)(x, gradient)
    assert_same(got, want.to(got.dtype), 1e-5 if widens else 2e-2)
    assert double.calls("cudnnBackendExecute") == before + 1


def test_a_bad_parameter_is_an_error():
    path = job(lambda: nn.Conv2d(8, 8, 2), (1, 8, 3, 3), torch.float32)[2]
    with double.setting("DNN_BAD_PARAM", 1), pytest.raises(geartrain.Error, match="BAD_PARAM"):
        double.load(path)
