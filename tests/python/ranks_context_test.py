"""Splitting the sequence changes no result, and leaves each rank a part of the activations."""

import pytest
import torch
import torch.nn.functional as F
from helpers import export_to_file
from layouts import assert_layouts_train, plan_of, refusal_of
from torch import nn
from torch.export import Dim
from training import Classifier, language_model, tokens

WIDTH = 16


class Attention(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.qkv = nn.Linear(WIDTH, 2 * WIDTH)
        self.slopes = nn.Parameter(torch.rand(4, 1, 1))
        self.positions = nn.Parameter(torch.randn(64, WIDTH))

    def forward(self, x):
        length = x.shape[1]
        parts = self.qkv(x + self.positions[:length]).split([WIDTH, WIDTH // 2, WIDTH // 2], -1)
        q, k, v = (part.unflatten(-1, (-1, 4)).transpose(1, 2) for part in parts)
        distance = torch.arange(length)[:, None] - torch.arange(length)
        masks = {"window": distance.abs() < 3, "learned": self.slopes * -distance.abs()}
        if self.kind == "written":
            k, v = (part.repeat_interleave(2, 1) for part in (k, v))
            y = (q @ k.mT).relu().square() @ v / length
        else:
            y = F.scaled_dot_product_attention(
                q, k, v, masks.get(self.kind), is_causal=self.kind == "causal", enable_gqa=True
            )
        return x + y.transpose(1, 2).flatten(2)


class AlongSequence(nn.Module):
    """Its layers need their neighbours, or the statistics of all positions."""

    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv1d(WIDTH, WIDTH, 3, padding=1), nn.BatchNorm1d(WIDTH))

    def forward(self, x):
        return x + self.net(x.mT).mT + x.cumsum(1) / 8 - x.mean(1, keepdim=True)


class Residual(nn.Sequential):
    def __init__(self):
        layers = nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        super().__init__(nn.LayerNorm(WIDTH), *layers)

    def forward(self, x):
        return x + super().forward(x)


def around(*layers):
    torch.manual_seed(0)
    return Classifier(nn.Embedding(23, WIDTH), *layers, nn.Linear(WIDTH, 23))


@pytest.mark.parametrize("count", [2, 3])
def test_every_kind_of_layer(count):
    batches = [tokens(3, 12) for _ in range(3)]
    batches[0][1][:, :7] = -100
    kinds = "causal", "full", "window", "learned", "written"
    modules = [around(Attention(kind)) for kind in kinds] + [around(AlongSequence())]
    assert_layouts_train(count, [(module, batches, {"cp_size": count}) for module in modules])


def test_it_composes_and_lengths_may_vary():
    batches = [tokens(4, length) for length in (8, 4, 16)]
    shapes = ({0: Dim("b", max=64), 1: Dim("s", max=64)},) * 2
    configs = [{}, {"tp_size": 2}, {"recompute": ["net.1.*"], "microbatches": 2}]
    module = language_model()
    jobs = [(module, batches, {"cp_size": 2, **config}) for config in configs]
    assert_layouts_train(4, jobs, dynamic_shapes=shapes)


def test_norms_and_residuals_are_split_within_a_tensor_group():
    module, batches = language_model(), [tokens(4, 8) for _ in range(3)]
    configs = [{"tp_size": 2}, {"tp_size": 2, "cp_size": 2}]
    assert_layouts_train(4, [(module, batches, config) for config in configs])
    path = export_to_file(around(*(Residual() for _ in range(8))), tokens(8, 64))
    split = plan_of(path, 2, tp_size=2)
    whole = plan_of(path, 2, tp_size=2, disabled_passes=["sequence_parallel"])
    assert split["arena_bytes"] < 0.95 * whole["arena_bytes"]
    assert sum(split["bytes_sent"].values()) < 1.15 * sum(whole["bytes_sent"].values())


def test_a_rank_keeps_its_part():
    path = export_to_file(language_model(layers=6), tokens(8, 128))
    arenas = [plan_of(path, 4, rank, cp_size=4, max_in_flight_bytes=0) for rank in (0, 3)]
    assert all(plan["arena_bytes"] < 0.4 * plan_of(path, 1)["arena_bytes"] for plan in arenas)


def test_a_length_that_does_not_divide_is_refused():
    path = export_to_file(language_model(), tokens(2, 6))
    assert "twice cp_size must divide the length" in refusal_of(path, 2, cp_size=2)
    assert "no input has an axis 2" in refusal_of(path, 3, cp_size=3, cp_axis=2)
