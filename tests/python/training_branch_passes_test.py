"""Models with torch.cond, under the passes that weigh, narrow, split and repeat their work."""

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, export_to_file
from ranks import on_ranks, train
from torch import nn
from torch.export import Dim
from training import assert_state

SGD = {"type": "sgd", "lr": 1.0}


def guarded(m, z, y, flag):
    branches = lambda z, y: F.cross_entropy(z, y), lambda z, y: z.sum() * 0
    return torch.cond((y >= 0).sum() > 0, *branches, (z, y))


def either_head(m, z, y, flag):
    def head(layer):
        return lambda z, y: F.cross_entropy(layer(z), y, weight=m.classes)

    return torch.cond(flag, head(m.first), head(m.second), (z, y))


def labels_or_nothing(m, z, y, flag):
    branches = lambda z, y: F.cross_entropy(z, y, weight=m.classes), lambda z, y: z.sum() * 0
    return torch.cond(flag, *branches, (z, y))


def different_counts(m, z, y, flag):
    def labels(z, y):
        return F.cross_entropy(m.first(z), y) + 0.1 * m.first.weight.square().sum()

    return torch.cond(flag, labels, lambda z, y: z.square().mean(), (z, y))


def total_and_count(m, z, y, flag):
    def labels(z, y):
        return F.cross_entropy(z, y, reduction="sum"), (y >= 0).sum()

    def large_labels(z, y):
        return (z[:, 0] * (y > 1)).sum(), (y > 1).sum()

    total, count = torch.cond(flag, labels, large_labels, (z, y))
    return total / count


def mean_after(m, z, y, flag):
    # The second branch gives NaN, and is never taken.
    branches = lambda z: m.first(z).tanh(), lambda z: m.second((-z.abs()).sqrt())
    return F.cross_entropy(torch.cond((z.abs() >= 0).all(), *branches, (z,)), y)


LOSSES = [guarded, either_head, labels_or_nothing, different_counts, total_and_count, mean_after]


class Loss(nn.Module):
    def __init__(self, formula):
        super().__init__()
        torch.manual_seed(0)
        self.formula = formula
        self.net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 5))
        self.first, self.second = nn.Linear(5, 5), nn.Linear(5, 5)
        self.register_buffer("classes", torch.linspace(0.1, 3, 5))

    def forward(self, x, y, flag):
        return self.formula(self, self.net(x), y, flag)


def parts(flag):
    """Of unequal sizes. The second has no labels."""
    generator = torch.Generator().manual_seed(1)
    labels = [0, -100, 3], [-100, -100], [4, 2, 1, -100, 0, 2, 3], [2, -100, -100, 1]
    return [
        (torch.randn(len(y), 4, generator=generator), torch.tensor(y), torch.tensor(flag))
        for y in labels
    ]


def eager_cond(holds, if_true, if_false, operands):
    """torch.cond itself compiles its branches, which takes seconds."""
    return (if_true if holds else if_false)(*operands)


def assert_stepped(state, formula, flag, tolerance=1e-4):
    """The weights are those after one step of PyTorch on all the parts together."""
    module, (x, y, flags) = Loss(formula), zip(*parts(flag), strict=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "cond", eager_cond)
        module(torch.cat(x), torch.cat(y), flags[0]).backward()
    torch.optim.SGD(module.parameters(), lr=SGD["lr"]).step()
    for name, weight in module.state_dict().items():
        assert_same(state[name], weight, tolerance)


@pytest.fixture(scope="module")
def paths():
    rows = {0: Dim("rows", max=64)}
    return {
        formula: export_to_file(Loss(formula), parts(True)[0], dynamic_shapes=(rows, rows, None))
        for formula in LOSSES
    }


def accumulated(path, flag, **config):
    config = {"optimizer": SGD, "accumulation_steps": 4, "poison_memory": True, **config}
    trainer = geartrain.Trainer(path, config=config)
    for part in parts(flag):
        trainer.step(*part)
    assert trainer.updates == 1
    return trainer.state_dict()


@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("formula", LOSSES)
@pytest.mark.parametrize(
    "config",
    [{}, {"recompute": ["net"]}, {"shape_handling": [{"type": "BATCHSIZE", "gears": [4, 8]}]}],
    ids=["plain", "recompute", "gears"],
)
def test_accumulated_parts_give_the_update_of_the_whole_batch(paths, formula, flag, config):
    assert_stepped(accumulated(paths[formula], flag, **config), formula, flag)


@pytest.mark.parametrize("formula", [either_head, labels_or_nothing])
def test_parts_that_take_different_branches_are_weighed_by_their_labels(
    paths, formula, monkeypatch
):
    mixed = [parts(flag)[place] for place, flag in enumerate([True, True, False, True])]
    trainer = geartrain.Trainer(paths[formula], config={"optimizer": SGD, "accumulation_steps": 4})
    for part in mixed:
        trainer.step(*part)
    module = Loss(formula)
    counts = [module.classes[y[y >= 0]].sum() for _, y, _ in mixed]
    monkeypatch.setattr(torch, "cond", eager_cond)
    for part, count in zip(mixed, counts, strict=True):
        if count > 0:
            (module(*part) * count / sum(counts)).backward()
    torch.optim.SGD(module.parameters(), lr=SGD["lr"]).step()
    assert_state(trainer, module)


def test_products_in_a_branch_take_the_compute_dtype(paths):
    plain = accumulated(paths[either_head], True)
    rounded = accumulated(paths[either_head], True, compute_dtype="bfloat16")
    assert_stepped(rounded, either_head, True, tolerance=3e-2)
    assert (rounded["first.weight"] != plain["first.weight"]).any()


def test_ranks_give_the_update_of_the_whole_batch(paths):
    """In the guarded loss, the ranks take different branches."""
    jobs, cases = [], []
    for layout in {}, {"fsdp_enabled": False}, {"tp_size": 2}:
        sharers = layout.get("tp_size", 1)
        for formula in LOSSES:
            flag = len(jobs) % 2 == 0
            spread = [[x.numpy() for x in part] for part in parts(flag) for _ in range(sharers)]
            steps = [spread[start : start + 4] for start in range(0, len(spread), 4)]
            config = {"optimizer": SGD, "accumulation_steps": len(steps), **layout}
            jobs.append((paths[formula], config, steps))
            cases.append((formula, flag))
    for case, report in zip(cases, on_ranks(4, train, jobs)[0], strict=True):
        assert_stepped(report["state"], *case)


def infer(rank, path, config, calls):
    model = geartrain.load(path, config={"enable_mpi": True, **config})
    return [model(*call) for call in calls]


def test_a_model_with_weights_in_branches_runs_narrowed_and_split():
    class Experts(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.stem = nn.Sequential(nn.Linear(8, 256), nn.Tanh(), nn.Linear(256, 256))
            self.first, self.second = nn.Linear(256, 256), nn.Linear(256, 256)
            self.bfloat16().float()

        def forward(self, x, flag):
            branches = lambda h: self.first(h), lambda h: self.second(self.stem[2](h))
            return torch.cond(flag, *branches, (self.stem(x),))

    module = Experts()
    calls = [(torch.randn(3, 8), torch.tensor(flag)) for flag in (True, False)]
    path = export_to_file(module, calls[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "cond", eager_cond)
        want = [module(*call) for call in calls]
    narrow = geartrain.load(path, device="cpu")
    wide = geartrain.load(path, device="cpu", config={"disabled_passes": ["narrow_weights"]})
    assert_same([narrow(*call) for call in calls], want)
    assert narrow.memory()["weights_bytes"] < 0.75 * wide.memory()["weights_bytes"]
    arrays = [[x.numpy() for x in call] for call in calls]
    for got in on_ranks(2, infer, path, {"tp_size": 2}, arrays):
        assert_same(got, want)
