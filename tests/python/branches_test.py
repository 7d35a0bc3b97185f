"""torch.cond runs only its chosen branch: alone, with gears, and in training."""

from unittest import mock

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import Function, assert_same, export_to_file, report, run_command
from torch import nn
from torch.export import Dim
from training import ADAMW, assert_state, torch_optimizer, trainer_of

rand = torch.randn
POISON = {"poison_memory": True}
BOTH = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
BATCH = {"type": "BATCHSIZE", "gears": [2, 4], "value": 1000}
LENGTH = {"type": "SEQLEN", "gears": [8, 16], "value": 1000}
YES, NO = torch.tensor(True), torch.tensor(False)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def plain_cond(holds, if_true, if_false, operands):
    return (if_true if holds else if_false)(*operands)


def plain_loop(test, step, values):
    while test(*values):
        values = step(*values)
    return values


def eager(module, *args):
    """With Python's own control flow, since PyTorch would compile each call."""
    with mock.patch("torch.cond", plain_cond), mock.patch("torch.while_loop", plain_loop):
        return module(*args)


def backward(module, loss):
    """torch.cond gives zeros to the operands that its branch does not use."""
    for weight in module.parameters():
        weight.grad = torch.zeros_like(weight)
    loss.backward()


class Mixture(nn.Module):
    """Nested branches and a loop, with weights, a buffer, and results of several kinds."""

    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv1d(3, 3, 3, padding=1), nn.BatchNorm1d(3)).eval()
        self.image[1].running_mean.normal_()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls.add_(1)

        def step(i, y):
            return i + 1, torch.cond(i % 2 == 0, lambda z: z * 2, lambda z: z - z.mean(), (y,))

        def positive(y):
            looped = torch.while_loop(lambda i, _: i < 3, step, (torch.zeros((), dtype=int), y))[1]
            return looped + self.calls, y.argmax(), y > 1, torch.ones(2), y.clone()

        def negative(y):
            inner = torch.cond(y.min() < -4, lambda z: self.image(z), lambda z: z.sin(), (y,))
            return inner, torch.full((), 7), y < 0, torch.zeros(2), y.clone()

        return torch.cond(x.sum() > 0, positive, negative, (x,))


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_nested_branches_and_loops(device):
    module = Mixture().requires_grad_(False)
    path = export_to_file(module, (rand(2, 3, 5),), dynamic_shapes=({0: Dim.DYNAMIC},))
    module.calls.zero_()
    model = geartrain.load(path, device=device, config=POISON)
    for rows, offset in ((2, 1), (3, -2), (2, -9), (3, 1)):
        x = torch.rand(rows, 3, 5) + offset
        assert_same(model(x), eager(module, x))
    assert "The reference agrees" in run_command("run", path, "--random-inputs", "--verify").stdout


def test_a_branch_changes_a_buffer_and_an_input_only_when_taken():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(3))

        def forward(self, take, x):
            def counted(y):
                self.count.add_(1)
                return y + self.count

            def doubled(y):
                y[1:].mul_(2)
                return y - 1

            return torch.cond(take, counted, doubled, (x,)) + self.count + x

    module = Counting()
    with torch.no_grad():
        model = geartrain.load(export_to_file(Counting(), (YES, rand(3))), config=POISON)
    for take in (YES, NO, YES):
        x = rand(3)
        mine = x.clone()
        assert_same([model(take, mine), mine], [eager(module, take, x), x])


def by_size(x):
    return torch.cond(
        x.shape[1] > 5, lambda y: y.softmax(1), lambda y: y.flip(1) * y.shape[1], (x,)
    )


def dynamic(function, x):
    return export_to_file(Function(function), (x,), dynamic_shapes=((BOTH,),))


def test_a_predicate_on_sizes_leaves_no_branch_in_the_plan():
    steps = report("bench", dynamic(by_size, rand(3, 7)), "--random-inputs")["steps"]
    assert [step["op"] for step in steps] == ["softmax"]


def by_data(x):
    def inner(y):
        return torch.cond(y.amax() > 2, lambda z: z.flip(1), lambda z: z - z.mean(1, True), (y,))

    flat = x.flatten() * 2
    first, second = torch.cond(
        x.mean() > 0,
        lambda y, f: (inner(y), f.cumsum(0)),
        lambda y, f: (y.softmax(1) / y.shape[0], f.sort().values),
        (x, flat),
    )
    return first, second - second.mean()


def halving(x):
    return torch.while_loop(lambda y: y.abs().mean() > 0.1, lambda y: (y.flip(1) / 2,), (x,))


@pytest.mark.parametrize("function", [by_size, by_data, halving])
def test_padding_reaches_neither_the_predicate_nor_a_body(function):
    config = {"shape_handling": [BATCH, LENGTH], "strict_gears": True, **POISON}
    model = geartrain.load(dynamic(function, rand(3, 7)), config=config)
    for shape in ((3, 7), (2, 3), (4, 11)):
        for offset in (-1.5, 0.5, 3):
            x = torch.rand(shape) + offset
            assert_same(model(x), eager(function, x))
    assert model.stats()["exact_calls"] == 0


def test_a_batch_is_split_only_if_the_predicate_ignores_its_rows():
    def shared(x, take):
        return torch.cond(take, lambda y: y.softmax(1), torch.zeros_like, (x,))

    def joint(x, take):
        return torch.cond(x.sum() > 0, lambda y: y.softmax(1), torch.zeros_like, (x,))

    config = {"shape_handling": [{**BATCH, "indices": [0]}]}
    model = geartrain.load(export_to_file(Function(shared), (rand(4, 3), YES)), config=config)
    x = rand(9, 3)
    assert_same([model(x, YES), model(x, NO)], [x.softmax(1), x * 0])
    model = geartrain.load(export_to_file(Function(joint), (rand(4, 3), YES)), config=config)
    with pytest.raises(geartrain.Error, match="mixes the rows"):
        model(x, YES)


class Experts(nn.Module):
    """Each layer is in one branch only, and one of them is in a branch of a branch."""

    def __init__(self):
        super().__init__()
        self.stem, self.left, self.right = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 3)
        self.gain = nn.Parameter(rand(3))

    def forward(self, x):
        def positive(h, x):
            y = torch.cond(x.max() > 2, lambda z: self.left(z), lambda z: z * z.detach(), (h,))
            return y * x.log(), (h * self.gain).sum(), x.argmax()

        def negative(h, x):
            return self.right(h).softmax(0), h.mean(), x.argmin()

        y, _, place = torch.cond(x.min() > 0, positive, negative, (self.stem(x), x))
        return y.square().mean() * (place + 1)


@pytest.mark.parametrize("gears", [[], [BATCH]])
def test_gradients_follow_the_branch(gears):
    module = Experts()
    config = {"shape_handling": gears, "strict_gears": True} if gears else {}
    trainer = trainer_of(module, (rand(3, 3),), config, ({0: Dim.DYNAMIC},))
    for offset in (-0.5, 0.5, 2):
        x = torch.rand(3, 3) + offset
        loss, gradients = trainer.gradients(x)
        want = eager(module, x)
        backward(module, want)
        assert_same(torch.tensor(loss), want)
        assert gradients.keys() == dict(module.named_parameters()).keys()
        for name, weight in module.named_parameters():
            assert_same(gradients[name], weight.grad)


def test_weights_of_the_other_branch_decay_as_in_pytorch():
    module = Experts()
    trainer = trainer_of(module, (rand(3, 3),), {"optimizer": ADAMW})
    optimizer = torch_optimizer(ADAMW, module.parameters())
    for offset in (-0.5, 2, 0.5):
        x = torch.rand(3, 3) + offset
        trainer.step(x)
        backward(module, eager(module, x))
        optimizer.step()
    assert_state(trainer, module)


def test_the_backward_pass_draws_the_forward_pass_s_dropout():
    class Dropping(nn.Module):
        def __init__(self):
            super().__init__()
            self.w = nn.Parameter(torch.ones(400))

        def forward(self, take):
            def inner(w):
                return torch.cond(take, lambda v: F.dropout(v, 0.5), torch.neg, (w,))

            return (torch.cond(take, inner, torch.sin, (self.w,)) * torch.arange(400)).sum()

    trainer = trainer_of(Dropping(), (YES,))
    masks = []
    for _ in range(2):
        loss, gradients = trainer.gradients(YES)
        assert loss == gradients["w"].sum()
        masks.append(torch.as_tensor(gradients["w"]) != 0)
        assert 150 < masks[-1].sum() < 250
    assert not torch.equal(*masks)
