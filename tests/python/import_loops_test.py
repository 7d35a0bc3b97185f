"""scan, map and recurrent layers stay loops."""

import geartrain
import pytest
import torch
from helpers import Function, assert_same, export_to_file, recurrent_lengths_left_dynamic
from import_checks import check, rand, seed  # noqa: F401
from torch import nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim


def test_scan_and_map():
    def formula(x, w):
        def step(state, row):
            total, count = state
            return ((total @ w + row).tanh(), count + 1), (total * row, row.sum())

        start = (torch.zeros(4), torch.zeros((), dtype=torch.int64))
        return [
            scan(step, start, x),
            scan(step, start, x.T, dim=1, reverse=True),
            map_rows(lambda row, w: (row @ w).exp(), x, w),
        ]

    check(formula, rand(6, 4), rand(4, 4))


def test_scan_over_a_dynamic_length():
    def formula(x):
        return scan(lambda total, row: (0.9 * total + row, total * row), torch.zeros(5), x)

    sizes = (({0: Dim("steps", min=2, max=64)},),)
    path = export_to_file(Function(formula), (rand(9, 5),), dynamic_shapes=sizes)
    for config in (
        {},
        {"shape_handling": [{"type": "BATCHSIZE", "gears": [64]}], "strict_gears": True},
    ):
        model = geartrain.load(path, config={"poison_memory": True, **config})
        for steps in (2, 33, 64):
            x = rand(steps, 5)
            assert_same(model(x), formula(x))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_recurrent_layer_takes_a_dynamic_length(kind):
    module = kind(4, 6, 2, batch_first=True, bidirectional=True).eval()
    sizes = ({0: Dim("batch", max=8), 1: Dim("steps", max=64)},)
    with recurrent_lengths_left_dynamic():
        path = export_to_file(module, (rand(3, 7, 4),), dynamic_shapes=sizes)
    gears = [{"type": "BATCHSIZE", "gears": [4]}, {"type": "SEQLEN", "gears": [16, 64]}]
    for config in ({}, {"shape_handling": gears, "strict_gears": True}):
        model = geartrain.load(path, config={"poison_memory": True, **config})
        for batch, steps in [(1, 1), (3, 12), (2, 64)]:
            x = rand(batch, steps, 4)
            assert_same(model(x), module(x))
