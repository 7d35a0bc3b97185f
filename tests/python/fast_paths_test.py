"""The CPU's special kernels give PyTorch's answers on each instruction set."""

import geartrain
import pytest
import torch
from helpers import Function, assert_same, config_file, export_to_file, report
from torch import nn
from torch.export import Dim


@pytest.fixture(params=["avx512", "avx2", "baseline"], autouse=True)
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("GEARTRAIN_CPU_ISA", request.param)
    torch.manual_seed(0)


def kernels(path, **config):
    found = report("bench", path, "--runs", 1, "--threads", 2, "--config", config_file(config))
    return [step["kernel"] for step in found["steps"]]


def load(path):
    return geartrain.load(path, threads=2, config={"poison_memory": True})


class Residual(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.stem = nn.Conv2d(35, 35, 1)
        self.first, self.second = nn.Conv2d(35, 70, 3, padding=1), nn.Conv2d(70, 70, 3, padding=1)
        self.last, self.activation = nn.Conv2d(70, 64, 3, padding=(0, 2), bias=False), activation

    def forward(self, x):
        x = self.activation(self.first(self.stem(x)))
        return self.last(self.activation(self.second(x) + x))


@pytest.mark.parametrize(
    ("shape", "activation"), [((2, 35, 19, 22), nn.ReLU()), ((1, 35, 15, 11), nn.SiLU())]
)
def test_winograd(shape, activation):
    module, x = Residual(activation), torch.randn(shape)
    path = export_to_file(module, (x,))
    assert kernels(path).count("winograd_conv") == 3
    model = load(path)
    assert_same(model(x), module(x))
    x[0, 3, 1, 2], x[-1, 0, -1, -1] = torch.inf, torch.nan
    assert_same(model(x), module(x))


@pytest.mark.parametrize("outlier", [-torch.inf, -1e9, 1e5])
def test_winograd_keeps_an_outlier_from_its_neighbours_and_can_be_turned_off(outlier):
    module, x = nn.Conv2d(32, 32, 3), torch.randn(1, 32, 30, 30)
    x[0, 0, 9, 9] = outlier
    path = export_to_file(module, (x,))
    assert_same(load(path)(x), module(x))
    assert "winograd_conv" not in kernels(path, plugin_options={"cpu": {"winograd": False}})


@pytest.mark.parametrize(
    ("use", "kernel"),
    [
        (lambda weights, values: weights @ values, "flushed_softmax"),
        (lambda weights, values: weights @ values + weights.log(), "softmax"),
        (lambda weights, values: (weights @ values, weights), "softmax"),
    ],
)
def test_tiny_weights_are_dropped_only_where_they_just_weigh(use, kernel):
    module = Function(lambda scores, values: use(scores.softmax(-1), values))
    args = torch.randn(2, 3, 20, 20), torch.randn(2, 3, 20, 20)
    args[0][..., ::3] = -88
    path = export_to_file(module, args)
    assert kernel in kernels(path)
    assert_same(load(path)(*args), module(*args))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_weights_are_read_as_they_are(dtype):
    module = nn.Sequential(nn.Linear(300, 210), nn.GELU(), nn.Linear(210, 37, bias=False)).to(dtype)
    path = export_to_file(
        module, (torch.randn(2, 300).to(dtype),), dynamic_shapes=({0: Dim("rows")},)
    )
    model = load(path)
    assert model.memory()["arena_bytes"] < 300 * 210 * 2
    for rows in (1, 7, 100):
        x = torch.randn(rows, 300).to(dtype)
        hidden = nn.functional.linear(x.float(), module[0].weight.float(), module[0].bias.float())
        want = nn.functional.gelu(hidden.to(dtype)).float() @ module[2].weight.float().T
        assert_same(model(x), want.to(dtype))
    assert model.memory()["weights_bytes"] < 1.2 * 2 * (300 + 37) * 210


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.hidden = nn.Embedding(700, 256, padding_idx=0), nn.Linear(256, 256)

    def forward(self, ids):
        return self.hidden(self.table(ids)).relu() @ self.table.weight.T


def test_float32_weights_are_narrowed_only_where_no_bit_changes():
    module, ids = Tied().bfloat16().float(), torch.randint(700, (9,))
    path = export_to_file(module, (ids,), dynamic_shapes=({0: Dim("rows")},))
    model = load(path)
    wide = geartrain.load(path, threads=2, config={"disabled_passes": ["narrow_weights"]})
    assert model.memory()["weights_bytes"] < 0.55 * wide.memory()["weights_bytes"]
    for rows in (1, 9, 100):
        ids = torch.randint(700, (rows,))
        assert torch.equal(model(ids), wide(ids))
        assert_same(model(ids), module(ids))

    for weight in (module.table.weight, module.hidden.weight):
        weight.data[-1, -1] = 1 + 2**-23
    unchanged = load(export_to_file(module, (ids,)))
    assert unchanged.memory()["weights_bytes"] == wide.memory()["weights_bytes"]


@pytest.mark.parametrize("queries", [1, 110])
def test_attention_stops_at_the_last_key_that_a_mask_shows(queries):
    def attend(q, k, v, mask):
        return nn.functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    q, k, v = torch.randn(3, 4, queries, 24), torch.randn(3, 2, 300, 24), torch.randn(3, 2, 300, 24)
    model = load(export_to_file(Function(attend), (q, k, v, torch.ones(3, 4, queries, 300) > 0)))
    for most in (1, 2, 65, 190, 301):
        rising = (torch.arange(queries) * most // queries)[:, None] + torch.arange(4)[:, None, None]
        for ends in (torch.randint(most, (3, 4, queries, 1)), rising, rising.flip(0, 1)):
            mask = (torch.arange(300) < ends) & (torch.rand(3, 4, queries, 300) < 0.8)
            assert_same(model(q, k, v, mask), attend(q, k, v, mask))
