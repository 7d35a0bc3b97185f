"""Aliasing, state, weights, signatures, dynamic sizes and refusals."""

import copy
import functools
import json
import zipfile

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import Function, assert_same, export_to_file, run_command
from torch import nn
from torch.export import Dim

rand = torch.randn


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def check_twice(module, *args, functional=False):
    """Results, changed inputs and state all match over two calls."""
    program = torch.export.export(copy.deepcopy(module), copy.deepcopy(args))
    model = geartrain.load(program.run_decompositions() if functional else program)
    ours = copy.deepcopy(args)
    for _ in range(2):
        with torch.no_grad():
            assert_same(model(*ours), module(*args))
        assert_same(ours, args)


def load_dynamic(function, args, shapes):
    path = export_to_file(Function(function), args, dynamic_shapes={"args": shapes})
    return geartrain.load(path)


def unsupported(path):
    return json.loads(run_command("check", path, "--json", exit_code=1).stdout)["unsupported"]


def test_writes_reach_every_alias():
    def function(x):
        y = x * 1
        early, snapshot = y.t()[1], y.clone()
        y[1:, ::2].t().mul_(2)
        y.view(-1)[5] = 7
        y.chunk(2)[1].unbind(1)[3].sub_(y[:2, 0])
        y.diagonal().neg_()
        y[0].expand(3, 4)[0].add_(1)
        y.as_strided((2,), (3,), 1).zero_()
        y[y > 1] = -5
        y[:, torch.tensor([0, 2])] += 1
        torch.add(x[0], 1, out=y[3])
        y.unsqueeze_(0).transpose_(1, 2)[0, 0].relu_()
        return y, early, snapshot

    check_twice(Function(function), rand(4, 4))


def test_operators_alias_or_copy_as_in_pytorch():
    makers = [
        lambda y: y.reshape(-1),
        lambda y: y.transpose(0, 1).reshape(-1),
        lambda y: y.transpose(0, 1).reshape(3, 2, 2, 2),
        lambda y: y[:, :2].flatten(1),
        lambda y: y[:, :2].flatten(0, 1),
        lambda y: y[..., ::2].reshape(-1),
        lambda y: y[..., ::2].ravel(),
        lambda y: y.contiguous(),
        lambda y: y.mT.contiguous(),
        lambda y: y.to(torch.float32),
        lambda y: y.to(torch.float32, copy=True),
        lambda y: y.double(),
        lambda y: y.detach(),
        lambda y: F.dropout(y, training=False),
        lambda y: torch.einsum("abc->cab", y),
    ]

    def function(x):
        copies = [x.clone() for _ in makers]
        return [make(y).add_(1) for make, y in zip(makers, copies, strict=True)], copies

    check_twice(Function(function), rand(2, 3, 4))


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("slots", rand(6, 3), persistent=False)
        self.register_buffer("calls", torch.tensor(7))
        self.register_buffer("before", torch.tensor(0))

    def forward(self, where, rows, saved):
        with torch.no_grad():
            self.slots.index_copy_(0, where, rows)
            self.before.copy_(self.calls)
            self.calls += 1
        saved[:] = rows
        rows.mul_(-3)
        with torch.autocast("cpu", enabled=False):
            return self.slots.sum(0), self.calls * self.before, saved + rows


@pytest.mark.parametrize("functional", [False, True])
def test_state_and_changed_inputs(functional):
    check_twice(Cache(), torch.tensor([4, 1]), rand(2, 3), rand(2, 3), functional=functional)


def test_batch_norm_in_training_mode_updates_its_statistics():
    norm = nn.BatchNorm1d(3)
    module = nn.Sequential(norm)
    module.register_forward_hook(lambda self, _, y: (y, self[0].running_var + self[0].running_mean))
    check_twice(module, rand(4, 3, 2))


class SharedStorage(nn.Module):
    def __init__(self, writes=False):
        super().__init__()
        self.writes = writes
        self.register_buffer("flat", rand(20))
        self.register_buffer("weight", self.flat[5:17].view(4, 3).t())
        self.register_buffer("bias", self.flat[17:])
        self.first, self.second = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)
        self.second.weight = self.first.weight

    def forward(self, x):
        if self.writes:
            self.bias.add_(1)
        return self.second(self.first(F.linear(x, self.weight, self.bias))) * self.flat[:3]


def test_tied_and_strided_weights_in_a_recompressed_archive(tmp_path):
    module, x = SharedStorage(), rand(2, 4)
    path, repacked = export_to_file(module, (x,)), tmp_path / "repacked.pt2"
    weights = json.loads(run_command("inspect", path, "--json").stdout)["weights"]
    assert [weight["shape"] for weight in weights].count([3, 3]) == 1
    assert_same(geartrain.load(path)(x), module(x))
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED):
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(repacked, "w", method) as new:
            for name in old.namelist():
                with new.open(name, "w", force_zip64=True) as entry:
                    entry.write(old.read(name))
        assert_same(geartrain.load(repacked)(x), module(x))


def test_writing_to_part_of_a_shared_storage_is_refused():
    with pytest.raises(geartrain.Error, match="shares part of its storage with flat"):
        geartrain.load(export_to_file(SharedStorage(writes=True), (rand(2, 4),)))


def test_nested_and_constant_arguments_and_results():
    class Nested(nn.Module):
        def forward(self, pair, power, *, options):
            y = (pair[0] + pair[1]) ** power * options["gain"].clamp(max=options["limit"])
            return {"y": y, "parts": (pair[0] * 2, [None, 3, "text"])}

    args, options = ([rand(2), rand(2)], 2), {"gain": rand(1), "limit": float("inf")}
    model = geartrain.load(export_to_file(Nested(), args, kwargs={"options": options}))
    got = model(*args, options=options)
    assert got["parts"][1] == [None, 3, "text"]
    assert_same(got, Nested()(*args, options=options))
    with pytest.raises(geartrain.Error):
        model(args[0], 3, options=options)


def test_arithmetic_on_dynamic_sizes():
    def function(x, table):
        batch, _, length = x.shape
        return [
            *(x.reshape(batch * 4, -1), x[:, :, -1], table[:length], x * length**-0.5, x / batch),
            *(
                torch.arange(length * 2 + 1),
                torch.ones(length, length).tril(),
                x.var(1),
                x.roll(1, 2),
            ),
            *(
                F.pad(x, (0, -length % 3)),
                F.interpolate(x, scale_factor=2),
                F.max_pool2d(x, 3, 2, 1),
            ),
            *(torch.cat((x, x), 2).mean(2), length // 2, length / 2),
        ]

    shapes = ({0: Dim.DYNAMIC, 2: Dim.DYNAMIC}, None)
    table = rand(16)
    model = load_dynamic(function, (rand(2, 4, 7), table), shapes)
    for x in (rand(1, 4, 4), rand(5, 4, 13)):
        assert_same(model(x, table), function(x, table))
    with pytest.raises(geartrain.Error):
        model(rand(2, 4, 19), table)


def test_sizes_that_the_export_did_not_cover_are_refused():
    def function(x, y):
        return (x + 1 if x.shape[0] % 3 == 1 and x.shape[0] < y.shape[0] else x - 1), y.squeeze(1)

    shapes = ({0: Dim.AUTO}, {0: Dim.AUTO, 1: Dim.AUTO})
    model = load_dynamic(function, (rand(4), rand(9, 2)), shapes)
    args = rand(7), rand(8, 3)
    assert_same(model(*args), function(*args))
    for x, y in ((rand(5), rand(9, 2)), (rand(7), rand(6, 2)), (rand(4), rand(9, 1))):
        with pytest.raises(geartrain.Error):
            model(x, y)


def test_check_lists_each_cause_once():
    def function(x):
        return [(torch.linalg.eigvals(x) * 2).abs() + 1, F.dropout(x, training=True).relu()]

    found = unsupported(export_to_file(Function(function), (rand(3, 3),)))
    names = ["linalg_eigvals", "dropout"]
    assert [item["what"] for item in found] == [f"aten.{name}.default" for name in names]
    assert all("helpers.py:" in item["line"] for item in found)
    assert "eval()" in found[1]["reason"]


def test_a_random_number_makes_state_only_if_it_is_read():
    def function(x, read):
        chance = torch.rand([])
        return x * chance if read else x + 1

    x = torch.randn(3)
    model = geartrain.load(export_to_file(Function(lambda x: function(x, False)), (x,)))
    assert_same(model(x), x + 1)
    for read in (False, True):
        path = export_to_file(Function(functools.partial(function, read=read)), (x,))
        assert ("state" in run_command("inspect", path, "--ir").stdout) == read
