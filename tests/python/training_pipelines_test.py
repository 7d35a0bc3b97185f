"""Gradients through sizes from data, experts, loops, transforms and torchvision's operators."""

import geartrain
import pytest
import torch
from experts import ByHand, Grouped
from helpers import recurrent_lengths_left_dynamic
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.export import Dim
from torchvision import ops
from training import Formula, assert_gradients, trainer_of

rand = torch.randn


class Loss(nn.Module):
    def __init__(self, layer, function=lambda layer, x: layer(x)):
        super().__init__()
        self.layer, self.function = layer, function

    def forward(self, x):
        return self.function(self.layer, x).sin().sum()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_selected_rows():
    def function(layer, x):
        y = layer(x)
        chosen = y[x[:, 0] > 0]
        return chosen.softmax(0).square().sum() + y[y > 0].log().sum() + (chosen.T @ chosen).mean()

    module = Loss(nn.Linear(4, 3), function)
    trainer = trainer_of(module, (rand(9, 4),))
    for x in (rand(9, 4), -rand(9, 4).abs(), rand(9, 4).abs()):
        assert_gradients(module, (x,), trainer, 1e-3)


@pytest.mark.parametrize("kind", [ByHand, Grouped])
def test_experts(kind):
    module = Loss(kind())
    trainer = trainer_of(module, (rand(30, 64),))
    for x in (rand(30, 64), rand(1, 64).repeat(30, 1)):
        assert_gradients(module, (x,), trainer, 1e-3)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize(
    "config", [{}, {"shape_handling": [{"type": "BATCHSIZE", "gears": [16]}]}], ids=str
)
def test_recurrent_layers_of_any_length(kind, config):
    module = Loss(kind(4, 5, 2, bidirectional=True), lambda layer, x: layer(x)[0])
    with recurrent_lengths_left_dynamic():
        trainer = trainer_of(module, (rand(6, 3, 4),), config, ({0: Dim("steps", max=16)},))
    for steps in (2, 11):
        assert_gradients(module, (rand(steps, 3, 4),), trainer)


def scanned(x, w, start):
    def step(state, row):
        return (state @ w + row).tanh(), state * row

    last, rows = scan(step, start, x, reverse=True)
    return rows + last


def spectral(x, w):
    spectrum = torch.fft.rfft(x) * torch.view_as_complex(w)
    return torch.fft.irfft(spectrum, x.shape[1]) + torch.fft.ifft(x).abs()


def denoised(sound):
    window = torch.hann_window(16)
    spectrum = torch.stft(sound, 16, 4, window=window, return_complex=True)
    return torch.istft(spectrum * spectrum.abs(), 16, 4, window=window)


def pooled(images):
    rois = torch.tensor([[1, 0.3, 1, 5, 4.2], [0, -1, 2, 3.5, 9]])
    return ops.roi_align(images, rois, 2) + ops.roi_pool(images, rois, 2)


def pooled_where_sure(images):
    rois = torch.tensor([[1, 0.3, 1, 5, 4.2], [0, -1, 2, 3.5, 9], [0, 1, 1, 4, 4]])
    return ops.roi_align(images, rois[images[0, 0, 0, :3].cumsum(0).argsort() > 0], 2).sum(0)


def deformed(x, offset, weight, mask):
    return ops.deform_conv2d(x, offset, weight, mask=mask)


@pytest.mark.parametrize(
    "function, shapes",
    [
        (scanned, [(5, 3), (3, 3), (3,)]),
        (spectral, [(2, 8), (5, 2)]),
        (spectral, [(2, 9), (5, 2)]),
        (denoised, [(60,)]),
        (pooled, [(2, 2, 6, 6)]),
        (deformed, [(1, 2, 5, 5), (1, 8, 4, 4), (3, 2, 2, 2), (1, 4, 4, 4)]),
    ],
)
def test_formulas(function, shapes):
    assert_gradients(Formula(function, *(nn.Parameter(rand(shape)) for shape in shapes)), ())


def test_the_gradient_of_selected_regions_is_refused():
    with pytest.raises(geartrain.Error, match="depends on data.*roi_align_gradient"):
        trainer_of(Formula(pooled_where_sure, nn.Parameter(rand(2, 2, 6, 6))), ())
