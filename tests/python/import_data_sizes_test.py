"""Sizes and numbers that depend on data. Padding is poisoned, so that a leak shows."""

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import Function, assert_same, export_to_file, report
from import_checks import INF, NAN, rand, seed  # noqa: F401
from torch import nn
from torch.export import Dim


def load(function, *args, dynamic_shapes=None, device="cpu", **config):
    module = function if isinstance(function, nn.Module) else Function(function)
    path = export_to_file(module, args, dynamic_shapes=dynamic_shapes)
    return geartrain.load(path, device=device, config={"poison_memory": True, **config})


def rows(x):
    return x[x[:, 0] > 0]


def masked_write(x):
    y = x.clone()
    y[x > 0] = x[x > 0].log()
    y[x[:, 1] < 0] = 3.0
    return y


def at_least_one(x):
    chosen = rows(torch.cat([x, torch.ones(1, 4)]))
    torch._check(chosen.shape[0] >= 1)
    return chosen


FORMULAS = {
    "nonzero": lambda x: (x.relu().nonzero(), torch.where(x > 0), torch.argwhere(x[0] > 0)),
    "masks": lambda x: (x[x > 0], rows(x), x[:, x[0] > 0], x.masked_select(x[0] > 0)),
    "writes": masked_write,
    "sums": lambda x: [f(rows(x), 0) for f in (torch.sum, torch.mean, torch.prod, torch.var)],
    "extremes": lambda x: (at_least_one(x).amax(0), *(-at_least_one(x).abs()).max(0)),
    "along": lambda x: (rows(x).softmax(0), rows(x).cumsum(0), *rows(x).sort(0), rows(x).flip(0)),
    "products": lambda x: (rows(x) @ x.T, rows(x).T @ rows(x), rows(x) @ rows(-x).T),
    "joins": lambda x: (torch.cat([rows(x), x, rows(-x)]), F.pad(rows(x), (1, 0, 2, 1))),
    "reshapes": lambda x: (rows(x).flatten(), rows(x).T.flatten(), rows(x).repeat(2, 1)),
    "twice": lambda x: rows(rows(x).flip(1)).exp(),
    "count": lambda x: (x * rows(x).shape[0], torch.arange(rows(x).shape[0]), rows(x).shape[0]),
    "unique": lambda x: (
        x.round().unique(return_inverse=True, return_counts=True),
        x.sign().unique_consecutive(return_inverse=True, return_counts=True),
        x[x > 0].round().unique(),
    ),
    "bincount": lambda x: (x[0].abs().long().bincount(), x[1].abs().long().bincount(x[2], 3)),
    "repeats": lambda x: x.repeat_interleave(x[:, 0].relu().mul(3).long(), 0),
    "splits": lambda x: x.tensor_split(x[0].mul(5).long()),
    "item": lambda x: (x + x.sum().item(), x * (x > 0).sum().item()),
}


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", FORMULAS)
def test_one_plan_serves_none_some_and_all(name, device):
    model = load(FORMULAS[name], rand(9, 4), device=device)
    for x in (rand(9, 4), -rand(9, 4).abs(), rand(9, 4).abs(), rand(9, 4)):
        assert_same(model(x), FORMULAS[name](x))
    assert model.stats()["plans_compiled"] == 1


def test_weighted_counts_are_never_truncated_to_the_recorded_dtype():
    args = torch.tensor([0, 1, 1]), torch.tensor([0.5, 0.25, 0.5])
    for weights in (args[1], args[1].double(), args[0]):
        got = load(torch.bincount, args[0], weights)(args[0], weights)
        assert_same(got, torch.bincount(args[0], weights))
    # As PyTorch 2.11 records it.
    program = torch.export.export(Function(torch.bincount), args)
    (node,) = program.graph.find_nodes(op="call_function", target=torch.ops.aten.bincount.default)
    node.meta["val"] = node.meta["val"].long()
    with pytest.raises(geartrain.Error, match="gives float32.*where the export relied on int64"):
        geartrain.load(program)


def test_what_is_not_selected_does_not_leak():
    def formula(x):
        return rows(x).sum(0), rows(x).T @ rows(x), rows(x).softmax(0)

    x = rand(9, 4)
    x[::2] = torch.tensor([-1, NAN, INF, -INF])
    assert_same(load(formula, rand(9, 4))(x), formula(x))


def prefix(x, count):
    length = count.item()
    torch._check(length >= 1)
    torch._check(length <= x.shape[0])
    return x[:length], x[length:].sum(0), x[length - 1]


def test_a_check_is_enforced():
    x = rand(8, 3)
    model = load(prefix, x, torch.tensor(3))
    for count in (0, 9, -1, 2**62):
        with pytest.raises(geartrain.Error, match="above 8|>= 1"):
            model(x, torch.tensor(count))
    for count in (1, 5, 8):
        assert_same(model(x, torch.tensor(count)), prefix(x, torch.tensor(count)))


def test_sizes_that_must_agree_are_compared():
    def formula(x, y):
        a, b = x[x > 0], y[y > 0]
        torch._check(a.shape[0] == b.shape[0])
        return a + b

    x = rand(12)
    model = load(formula, x, x.flip(0))
    assert_same(model(x, x.flip(0)), formula(x, x.flip(0)))
    with pytest.raises(geartrain.Error):
        model(x, x.abs())


def spread(x, counts):
    return x.repeat_interleave(counts).cumsum(0)


def test_a_size_without_a_bound_grows_within_the_budget():
    x = rand(3).abs()
    model = load(spread, x, torch.tensor([1, 2, 3]), memory_budget=2**24)
    for most in (0, 100, 5000, 7):
        counts = torch.tensor([most, 0, most])
        assert_same(model(x, counts), spread(x, counts), 1e-3)
    assert model.stats()["plans_compiled"] == 2
    with pytest.raises(geartrain.Error, match="depends on data is 100000002.*memory_budget"):
        model(x, torch.tensor([10**8, 1, 1]))
    with pytest.raises(geartrain.Error, match="negative"):
        model(x, torch.tensor([-1, 1, 1]))
    assert_same(model(x, torch.tensor([1, 2, 3])), spread(x, torch.tensor([1, 2, 3])))


def test_a_packed_file_keeps_its_sizes(tmp_path):
    x, counts = rand(3).abs(), torch.tensor([1, 2, 3])
    geartrain.pack(export_to_file(Function(spread), (x, counts)), tmp_path / "packed")
    model = geartrain.load(tmp_path / "packed")
    for given in (counts, counts * 100):
        assert_same(model(x, given), spread(x, given))


def test_a_call_that_starts_again_changes_its_state_once():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = nn.Buffer(torch.zeros(()))

        def forward(self, x, counts):
            self.calls += 1
            return spread(x, counts) * self.calls

    x, counts = torch.ones(2), torch.tensor([900, 1])
    model, module = load(Counter(), x, counts), Counter()
    for _ in range(2):
        assert_same(model(x, counts), module(x, counts))


def test_gears_pad_the_other_axes():
    def formula(x):
        return rows(x), rows(x).mean(0), x[:, x.sum(0) > 0], (x > 0).nonzero()

    sizes = (({0: Dim("rows", max=64)},),)
    gears = [{"type": "BATCHSIZE", "gears": [8, 32]}]
    model = load(formula, rand(9, 4), dynamic_shapes=sizes, shape_handling=gears, strict_gears=True)
    for count in (3, 8, 9, 30):
        x = rand(count, 4)
        assert_same(model(x), formula(x))
    assert model.stats()["plans_compiled"] == 2


def test_a_dynamic_int_argument():
    def formula(x, n):
        return x[:n] * n, torch.arange(n)

    x = rand(9)
    model = load(formula, x, 3, dynamic_shapes=((None, Dim.DYNAMIC),))
    for n in (2, 5, 9):
        assert_same(model(x, n), formula(x, n))
    with pytest.raises((geartrain.Error, TypeError), match="int"):
        model(x, 2.5)


def test_the_memory_report_gives_the_bound():
    path = export_to_file(Function(lambda x: x.nonzero()), (rand(100, 50),))
    assert report("memory", path)["plans"][0]["results_bytes"] >= 100 * 50 * 2 * 8
