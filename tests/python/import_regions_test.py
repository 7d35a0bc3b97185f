"""Autocast regions, torch.cond and while_loop."""

import json
import zipfile

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import Function, assert_same, export_to_file, run_command
from torch import nn

rand = torch.randn


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def load(function, *args, **options):
    return geartrain.load(export_to_file(Function(function), args, **options))


@pytest.mark.parametrize("low", [torch.bfloat16, torch.float16])
def test_autocast_follows_the_cast_lists(low):
    def function(x, w, image, labels):
        with torch.autocast("cpu", dtype=low):
            y = x @ w
            results = [
                *(y, y.exp(), y + x, F.linear(y, w), F.conv2d(image, image[..., :1, :1])),
                *(F.scaled_dot_product_attention(image, image, image), F.prelu(x, w[0, :1])),
                *(torch.einsum("ab,bc->ac", x, w), torch.einsum("ab,ab->ab", x, w)),
                *(F.mse_loss(y, x), F.cross_entropy(y, labels), F.nll_loss(y, labels), y.prod(1)),
                *(F.pad(y, (1, 1), "reflect"), F.pad(y, (1, 1)), torch.cat((y, x))),
                *(x.index_copy(0, labels[:1], y[:1]), x.double() @ w.double(), x.long() @ w.long()),
                x.clone().addmm_(x, w),
            ]
            with torch.autocast("cpu", enabled=False):
                results.append(x @ w)
            with torch.autocast("cuda", enabled=False), torch.no_grad():
                results.append(x @ w)
        return [*results, x @ w]

    # Products of eighths are exact, so the order of a sum cannot change how it is rounded.
    x, w = (torch.randint(-8, 9, (4, 4)) / 8 for _ in range(2))
    args = x, w, torch.randint(-8, 9, (2, 3, 4, 4)) / 8, torch.tensor([1, 0, 3, 2])
    assert_same(load(function, *args)(*args), function(*args))


def test_autocast_rounds_the_arguments_and_leaves_the_weights_alone():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.tensor([[1 + 2**-10, -1]]))

        def forward(self, x):
            with torch.autocast("cpu"):
                low = F.linear(x, self.weight)
            return low, F.linear(x, self.weight)

    x = torch.ones(1, 2)
    low, full = geartrain.load(export_to_file(Mixed(), (x,)))(x)
    assert (low.dtype, low.item(), full.item()) == (torch.bfloat16, 0, 2**-10)


def test_cond_follows_the_data():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)

        def forward(self, x):
            def positive(y):
                inner = torch.cond(y[0, 0] > 1, lambda z: z * 2, lambda z: z.log(), (y,))
                return inner, self.layer(y)

            return torch.cond(x.sum() > 0, positive, lambda y: (y.cos(), y.clone().mul_(3)), (x,))

    module = Gated()
    model = geartrain.load(export_to_file(module, (rand(2, 3),)))
    for offset in (-2, 0.1, 2):
        x = torch.rand(2, 3) / 2 + offset
        assert_same(model(x), module(x))


def test_only_the_branch_that_is_taken_can_fail():
    def function(take, table, index, divisor):
        def risky(t, i, d):
            return t[i] // d + t.index_put((i,), d)[:2] % d

        return torch.cond(take, risky, lambda t, i, d: t[:2] + 1, (table, index, divisor))

    yes, no, table = torch.tensor([True]), torch.tensor([False]), torch.arange(10, 15)
    good, wild, zero = torch.tensor([3, 2]), torch.tensor([3, 99]), torch.tensor([2, 0])
    model = load(function, yes, table, good, good + 1)
    assert_same(
        model(yes, table, good, good + 1), table[good] // (good + 1) + table[:2] % (good + 1)
    )
    assert_same(model(no, table, wild, zero), table[:2] + 1)
    for index, divisor, complaint in ((wild, good, "99"), (good, zero, "zero")):
        with pytest.raises(geartrain.Error, match=complaint):
            model(yes, table, index, divisor)


def test_linear_algebra_in_a_branch_fails_only_when_taken():
    def function(x):
        def invert(a):
            return torch.linalg.inv(a).contiguous() + torch.linalg.svdvals(a)

        return torch.cond(x.sum() > 1, invert, lambda a: a * 2, (x,))

    good = torch.tensor([[2.0, 1], [0, 4]])
    model = load(function, good)
    assert_same(model(good), good.inverse() + torch.linalg.svdvals(good))
    for x in (torch.zeros(2, 2), good * torch.nan):
        assert_same(model(x), x * 2)
    with pytest.raises(geartrain.Error, match="singular"):
        model(torch.ones(2, 2))


def sized(x):
    return torch.cond(x.shape[0] > 3, lambda y: y + y.shape[0], lambda y: y.sin(), (x,))


def test_cond_follows_a_size():
    model = load(sized, rand(5), dynamic_shapes={"args": ({0: torch.export.Dim("rows")},)})
    for x in (rand(2), rand(4)):
        assert_same(model(x), x + len(x) if len(x) > 3 else x.sin())


@pytest.mark.parametrize("holds", [False, True])
def test_a_fixed_predicate_leaves_the_other_branch_unread(holds, tmp_path):
    def function(x):
        branches = (lambda y: y + 1), (lambda y: torch.linalg.eigvals(y.diag()).real.clone())
        return torch.cond(x.sum() > 0, *(branches if holds else branches[::-1]), (x,))

    # Export folds what it knows to be fixed, so the file is edited.
    x, path = rand(3), tmp_path / "fixed.pt2"
    exported = export_to_file(Function(function), (x,))
    with zipfile.ZipFile(exported) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith("models/model.json"):
                program = json.loads(data)
                cond = program["graph_module"]["graph"]["nodes"][-1]
                cond["inputs"][0]["arg"] = {"as_bool": holds}
                data = json.dumps(program)
            new.writestr(name, data)
    assert_same(geartrain.load(path)(x), x + 1)
    with pytest.raises(geartrain.Error, match="eigvals"):
        geartrain.load(exported)


def test_what_cannot_be_computed_is_refused_by_name():
    def function(x, empty, index):
        holds = x.sum() > 0
        return [
            torch.cond(holds, lambda y: y[:1] * 2, lambda y: y * 2, (x,)),
            torch.cond(holds, lambda e, i: e.gather(0, i), lambda e, i: i * 1.0, (empty, index)),
            torch.while_loop(
                lambda y: y.sum() < 9,
                lambda y: (y + torch.linalg.eigvals(y[:, :2]).abs().sum(),),
                (x,),
            ),
        ]

    with pytest.raises(geartrain.Error) as refusal:
        load(function, rand(2, 3), rand(0), torch.tensor([0]))
    for words in ("different shapes", "higher_order.cond", "aten.linalg_eigvals"):
        assert words in str(refusal.value)


class Iterating(nn.Module):
    """A loop within a loop, with weights, a dynamic size, and a buffer that changes afterwards."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.register_buffer("offset", torch.zeros(3))

    def forward(self, x, count):
        offset = self.offset.clone()

        def halve(y):
            return torch.while_loop(lambda z: z.abs().max() > 1, lambda z: (z / 2,), (y,))[0]

        def step(i, y, previous):
            return i + 1, halve(self.layer(y) * 5 + x + offset) + x.shape[0], y.clone()

        start = torch.tensor(0), x * 2, x * 3
        results = torch.while_loop(lambda i, y, previous: i < count, step, start)
        self.offset.add_(1)
        return results


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_while_loop(device):
    module = Iterating().requires_grad_(False)
    dynamic = {0: torch.export.Dim.DYNAMIC}, None
    path = export_to_file(module, (rand(4, 3), torch.tensor(2)), dynamic_shapes=dynamic)
    module.offset.zero_()
    model = geartrain.load(path, device=device, config={"poison_memory": True})
    for rows, count in [(4, 0), (4, 1), (7, 5), (2, 3)]:
        args = rand(rows, 3), torch.tensor(count)
        assert_same(model(*args), module(*args))
    assert "The reference agrees" in run_command("run", path, "--random-inputs", "--verify").stdout


def test_a_loop_that_never_ends_is_stopped_unless_its_branch_is_not_taken():
    def forever(y):
        return torch.while_loop(lambda z: z.sum() >= 0, lambda z: (z.abs(),), (y.abs(),))[0]

    path = export_to_file(
        Function(lambda x: torch.cond(x[0] > 0, forever, lambda y: -y, (x,))), (rand(2),)
    )
    model = geartrain.load(path, config={"max_loop_iterations": 1000})
    assert model(torch.tensor([-1.0, 2])).tolist() == [1, -2]
    with pytest.raises(geartrain.Error, match="not ended after 1000 iterations; raise max_loop"):
        model(torch.tensor([1.0, 2]))
