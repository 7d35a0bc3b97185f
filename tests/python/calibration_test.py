"""Samples make a quantized model closer, and a wrong file is refused by name."""

import re

import geartrain
import numpy
import pytest
import ranks
import torch
from helpers import config_file, export_to_file, run_command
from safetensors.torch import save_file
from torch import nn

ALL_INT8 = {"weights": "int8", "activations": "int8"}


def distance(got, want):
    return float((got.double() - want.double()).norm() / want.double().norm())


@pytest.fixture
def calibrated(tmp_path):
    def configure(keys=ALL_INT8, **tensors):
        save_file(tensors, tmp_path / "samples.safetensors")
        return {"quantize": {**keys, "calibration": str(tmp_path / "samples.safetensors")}}

    torch.manual_seed(0)
    return configure


def errors_without_and_with_samples(module, draw, calibrated, keys=ALL_INT8):
    x = draw(8)
    path = export_to_file(module.eval().requires_grad_(False), (x,))
    configs = {"quantize": keys}, calibrated(keys, input=draw(60))
    return [distance(geartrain.load(path, config=config)(x), module(x)) for config in configs]


class Outliers(nn.Module):
    """A norm blows up a few channels, which the layer after it weighs down again."""

    def __init__(self, norm=nn.LayerNorm, residual=False):
        super().__init__()
        self.norm, self.up, self.down = norm(64), nn.Linear(64, 128), nn.Linear(128, 64)
        self.sizes, self.residual = torch.ones(64), residual
        self.sizes[::16] = 60
        self.norm.weight.data *= self.sizes
        self.up.weight.data /= self.sizes

    def forward(self, input):
        x = self.norm(input)
        y = self.down(self.up(x).relu())
        return y + x / self.sizes / 8 if self.residual else y


@pytest.mark.parametrize(("norm", "residual"), [(nn.LayerNorm, True), (nn.RMSNorm, False)])
def test_outliers_move_from_a_norm_into_the_weights(calibrated, norm, residual):
    module = Outliers(norm, residual)
    plain, better = errors_without_and_with_samples(
        module, lambda n: torch.randn(n, 64), calibrated
    )
    assert better < 0.02 and better < plain / 3


def test_outliers_move_between_convolutions(calibrated):
    first, second = nn.Conv2d(32, 32, 3), nn.Conv2d(32, 32, 3)
    first.weight.data[::8] *= 50
    second.weight.data[:, ::8] /= 50
    plain, better = errors_without_and_with_samples(
        nn.Sequential(first, nn.ReLU(), second), lambda n: torch.randn(n, 32, 6, 6), calibrated
    )
    assert better < 0.025 and better < plain / 3


def test_the_bias_makes_up_for_the_mean_error(calibrated):
    plain, better = errors_without_and_with_samples(
        nn.Linear(64, 128), lambda n: 1 + torch.randn(n, 64) / 10, calibrated, {"weights": "int4"}
    )
    assert better < plain / 4


def test_int4_scales_suit_the_channels_with_large_inputs(calibrated):
    sizes = torch.ones(64)
    sizes[::16] = 10
    plain, better = errors_without_and_with_samples(
        nn.Linear(64, 256), lambda n: torch.randn(n, 64) * sizes, calibrated, {"weights": "int4"}
    )
    assert better < 0.7 * plain


class OneLoudLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 64, bias=False) for _ in range(30))
        self.layers[17].weight.data *= 30

    def forward(self, input):
        return sum(layer(input) for layer in self.layers)


def test_only_the_layer_that_does_the_harm_gets_wider(calibrated):
    module, x = OneLoudLayer().requires_grad_(False), torch.randn(8, 64)
    path, config = export_to_file(module, (x,)), calibrated({"weights": "int4"}, input=x * 2)
    ir = run_command("inspect", path, "--ir=optimized", "--config", config_file(config)).stdout
    products = [line for line in ir.splitlines() if "quantized_matmul(" in line]
    wide = [line for line in products if re.search(r"\bbits = 8", line)]
    assert len(products) == 30 and len(wide) == 1 and "layers.17" in wide[0]
    assert distance(geartrain.load(path, config=config)(x), module(x)) < 0.03


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Outliers()
        self.register_buffer("cache", torch.zeros(16, 64))

    def forward(self, x, places):
        self.cache.index_copy_(0, places, self.block(x)[0])
        return self.cache + 0


@pytest.mark.parametrize("places", [torch.arange(6), torch.arange(6).repeat(5, 1)])
def test_dynamic_sizes_state_and_an_input_without_a_batch(calibrated, places):
    module, length = Cached().requires_grad_(False), torch.export.Dim("length", max=16)
    args = torch.randn(1, 4, 64), torch.arange(4) + 8
    path = export_to_file(module, args, dynamic_shapes=({1: length}, {0: length}))
    config = calibrated(x=torch.randn(5, 6, 64), places=places)
    config |= {"shape_handling": [{"type": "SEQLEN", "gears": [8, 16]}]}
    got = geartrain.load(path, config=config).session()(*args)
    assert (got[:8] == 0).all() and distance(got, module(*args)) < 0.02


@pytest.fixture(scope="module")
def outliers():
    torch.manual_seed(0)
    module, x = Outliers().requires_grad_(False), torch.randn(8, 64)
    return export_to_file(module, (x,)), x, module(x)


def test_every_format_and_load_gives_the_same_model(outliers, calibrated, tmp_path):
    path, x, _ = outliers
    samples = torch.randn(21, 64)
    want = geartrain.load(path, config=calibrated(input=samples))(x)
    numpy.save(tmp_path / "s.npy", numpy.asfortranarray(samples.numpy()))
    numpy.savez_compressed(tmp_path / "s.npz", input=samples.numpy())
    for name in ("s.npy", "s.npz"):
        config = {"quantize": {**ALL_INT8, "calibration": str(tmp_path / name)}}
        assert torch.equal(geartrain.load(path, config=config)(x), want)


def test_calibration_leaves_no_memory_behind(outliers, calibrated):
    path, x, _ = outliers
    plain, better = (
        geartrain.load(path, config=config).memory()["weights_bytes"]
        for config in ({"quantize": ALL_INT8}, calibrated(input=x))
    )
    assert better < 1.05 * plain


def test_ranks_calibrate_alike(outliers, calibrated):
    def serve(rank, path, config, x):
        return geartrain.load(path, config={**config, "enable_mpi": True, "tp_size": 2})(x)

    path, x, want = outliers
    first, second = ranks.on_ranks(2, serve, path, calibrated(input=torch.randn(30, 64)), x.numpy())
    assert (first == second).all() and 1e-3 < distance(torch.from_numpy(first), want) < 0.02


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"x": torch.ones(8, 64)}, "'input' is missing; 'x' is not an input"),
        ({"input": torch.ones(0, 64)}, "'input' is empty"),
        ({"input": torch.ones(64)}, "'input' has rank 1"),
        ({"input": torch.ones(8, 65)}, "axis 1 is 65"),
        ({"input": torch.ones(8, 64).double()}, "'input' is float64"),
        ({"input": torch.full((8, 64), torch.nan)}, "NaN or huge inputs to matmul .*module up"),
    ],
)
def test_wrong_samples_are_named(outliers, calibrated, tensors, message):
    with pytest.raises(geartrain.Error, match=f"calibration: .*samples.safetensors: .*{message}"):
        geartrain.load(outliers[0], config=calibrated(**tensors))


def test_a_file_that_is_absent_or_damaged_is_named(outliers, tmp_path):
    (tmp_path / "damaged").write_text("no tensors")
    for name in ("absent", "damaged"):
        config = {"quantize": {**ALL_INT8, "calibration": str(tmp_path / name)}}
        with pytest.raises(geartrain.Error, match=f"quantize.calibration: .*{name}: "):
            geartrain.load(outliers[0], config=config)


def test_verify_does_not_blame_the_rounding(outliers, calibrated):
    path, x, _ = outliers
    config = config_file(calibrated(input=x))
    run_command("run", path, "--random-inputs", "--verify", "--config", config)
