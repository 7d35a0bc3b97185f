"""Parts of a batch, accumulated or on several ranks, give the gradient of the whole batch."""

import math

import geartrain
import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import assert_same, export_to_file
from ranks import on_ranks, train
from torch import nn
from torch.export import Dim
from training import assert_same_bits, assert_state

SGD = {"type": "sgd", "lr": 1.0}
LENGTH = 3


class Loss(nn.Module):
    def __init__(self, formula):
        super().__init__()
        torch.manual_seed(0)
        self.formula = formula
        self.net = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 5))
        self.scale = nn.Parameter(torch.tensor(0.3))
        self.register_buffer("classes", torch.linspace(0.1, 3, 5))

    def forward(self, x, y):
        return self.formula(self, self.net(x), y)


def entropy(logits, y, **options):
    return F.cross_entropy(logits.flatten(0, 1), y.flatten(), **options)


def each(logits, y):
    return entropy(logits, y, reduction="none").view(y.shape)


def mask(y):
    return (y >= 0).float()


def penalty(m):
    return 0.1 * sum(weight.square().sum() for weight in m.net.parameters())


def guarded(z, y):
    count = (y >= 0).sum()
    return each(z, y).sum() / torch.where(count > 0, count, 1)


def assigned(loss, others):
    losses = others.clone()
    losses[1] = loss
    return losses


MEANS = {
    "labels": lambda m, z, y: entropy(z, y),
    "class weights": lambda m, z, y: entropy(z, y, weight=m.classes, label_smoothing=0.1),
    "elements": lambda m, z, y: F.mse_loss(z, z.detach() * 0 + 1),
    "rows of row means": lambda m, z, y: z.square().mean((1, 2)).mean(),
    "rows by their size": lambda m, z, y: z.square().sum() / (2 * z.shape[0]),
    "mask": lambda m, z, y: (z[..., 0].square() * mask(y)).sum() / mask(y).sum(),
    "mask inside": lambda m, z, y: (z[..., 0].square() * (mask(y) / mask(y).sum())).sum(),
    "reciprocal": lambda m, z, y: each(z, y).sum() * (1 / mask(y).sum()),
    "clamped": lambda m, z, y: each(z, y).sum() / mask(y).sum().clamp(min=4) + penalty(m),
    "smoothed": lambda m, z, y: each(z, y).sum() / (mask(y).sum() + 1),
    "selected": lambda m, z, y: guarded(z, y),
    "complement": lambda m, z, y: each(z, y).sum() / (y.numel() - (y < 0).sum()),
    "mean of a mask": lambda m, z, y: each(z, y).mean() / mask(y).mean(),
    "without NaN": lambda m, z, y: entropy(z, y).nan_to_num(),
    "learned scale": lambda m, z, y: entropy(z, y) * (-m.scale).exp() + m.scale,
    "through a product": lambda m, z, y: (
        torch.stack([entropy(z, y), z.square().mean()]) @ m.classes[:2]
    ),
    "assigned to a place": lambda m, z, y: assigned(entropy(z, y), m.classes).sum(),
    "two alike": lambda m, z, y: (entropy(z, y) + entropy(z * 2, y)) / 2,
    "two counts": lambda m, z, y: (
        m.scale * torch.stack([entropy(z, y), z.square().mean()]).sum() + penalty(m)
    ),
}

OTHERS = {
    "sum": lambda m, z, y: each(z, y).sum(),
    "root of a mean": lambda m, z, y: z.square().mean().sqrt(),
    "variance": lambda m, z, y: z.var(),
    "largest": lambda m, z, y: z.amax(),
    "ratio with a gradient": lambda m, z, y: each(z, y).sum() / z.sigmoid().sum(),
    "mean times rows": lambda m, z, y: z.square().mean() * z.shape[0],
    "sum around a mean": lambda m, z, y: (z * z.mean(0)).sum(),
    "threshold": lambda m, z, y: (lambda x: torch.where(x > 0.01, x, 0))(z.square().mean()),
}


def batches(sizes=(2, 7, 4), empty=0):
    """Parts of unequal sizes, of which one has no labels."""
    generator = torch.Generator().manual_seed(1)
    made = []
    for size in sizes:
        y = torch.randint(5, (size, LENGTH), generator=generator)
        y[torch.rand(y.shape, generator=generator) < 0.3] = -100
        made.append((torch.randn(size, LENGTH, 4, generator=generator), y))
    if empty is not None:
        made[empty][1].fill_(-100)
    return made


def union(parts):
    return tuple(torch.cat(tensors) for tensors in zip(*parts, strict=True))


def exported(module):
    rows = {0: Dim("rows", min=0, max=64)}
    return export_to_file(module, batches()[1], dynamic_shapes=(rows, rows))


def descend(module, loss):
    module.zero_grad()
    loss.backward()
    torch.optim.SGD(module.parameters(), lr=SGD["lr"]).step()


def accumulating(path, steps=3, **config):
    config = {"optimizer": SGD, "accumulation_steps": steps, "poison_memory": True, **config}
    return geartrain.Trainer(path, config=config)


@pytest.fixture(scope="module")
def paths():
    return {name: exported(Loss(formula)) for name, formula in (MEANS | OTHERS).items()}


@pytest.mark.parametrize("name", MEANS)
def test_accumulated_means_give_the_update_of_the_union(paths, name):
    module, trainer = Loss(MEANS[name]), accumulating(paths[name])
    for empty in (0, 1, 2, None):
        parts = batches(empty=empty)
        for place, part in enumerate(parts):
            loss = trainer.step(*part)
            assert not trainer.last_step.skipped
            if place != empty:
                assert loss == pytest.approx(module(*part).item(), rel=1e-4)
        descend(module, module(*union(parts)))
        assert_state(trainer, module)


@pytest.mark.parametrize("name", OTHERS)
def test_other_losses_keep_the_plain_mean(paths, name):
    module, trainer = Loss(OTHERS[name]), accumulating(paths[name])
    for part in batches():
        trainer.step(*part)
    descend(module, sum(module(*part) for part in batches()) / 3)
    assert_state(trainer, module)


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, z, y: (each(z, y).sum(1) / mask(y).sum(1).clamp(min=1)).mean(),
        lambda m, z, y: (
            sum(each(z, y)[i].sum() / mask(y)[i].sum().clamp(min=1) for i in (0, 1)) / 2
        ),
    ],
)
def test_each_samples_own_count_weighs_no_part(formula):
    module, parts = Loss(formula), batches((2, 2, 2))
    trainer = accumulating(export_to_file(module, parts[0]))
    for part in parts:
        trainer.step(*part)
    descend(module, sum(module(*part) for part in parts) / 3)
    assert_state(trainer, module)


def test_a_mean_beside_a_sum_is_weighed_alone():
    module = Loss(lambda m, z, y: entropy(z, y) + 0.01 * z.square().sum())
    trainer, parts = accumulating(exported(module)), batches()
    for part in parts:
        trainer.step(*part)
    x, y = union(parts)
    descend(module, entropy(module.net(x), y) + 0.01 * module.net(x).square().sum() / 3)
    assert_state(trainer, module)


@pytest.mark.parametrize("name", ["labels", "elements", "two counts"])
@pytest.mark.parametrize(
    "config",
    [
        {"shape_handling": [{"type": "BATCHSIZE", "gears": [4, 8]}]},
        {"recompute": ["net"], "max_grad_norm": 0.1},
    ],
)
def test_means_beside_other_keys(paths, name, config):
    module, trainer, parts = Loss(MEANS[name]), accumulating(paths[name], **config), batches()
    for part in parts:
        trainer.step(*part)
    module(*union(parts)).backward()
    norm = nn.utils.clip_grad_norm_(module.parameters(), config.get("max_grad_norm", math.inf))
    torch.optim.SGD(module.parameters(), lr=SGD["lr"]).step()
    assert trainer.last_step.gradient_norm == pytest.approx(norm.item(), rel=1e-4)
    assert_state(trainer, module)


def test_a_part_without_rows_adds_nothing(paths):
    module, trainer = Loss(MEANS["two counts"]), accumulating(paths["two counts"])
    parts = batches((3, 0, 5), empty=None)
    for part in parts:
        trainer.step(*part)
    descend(module, module(*union(parts)))
    assert_state(trainer, module)


def test_an_update_without_any_label_is_skipped(paths):
    trainer = accumulating(paths["labels"], steps=2, optimizer={"type": "adamw"})
    before = trainer.state_dict()
    assert trainer.step(*batches()[0]) == 0
    assert math.isnan(trainer.step(*batches()[0])) and trainer.last_step.skipped
    assert_same_bits(trainer.state_dict(), before)
    trainer.step(*batches()[0]), trainer.step(*batches()[1])
    assert trainer.updates == 1


def test_the_counts_are_in_a_checkpoint(paths, tmp_path):
    first, second = (accumulating(paths["two counts"]) for _ in range(2))
    parts = batches(empty=None)
    first.step(*parts[0]), first.step(*parts[1])
    first.save(tmp_path / "run")
    second.load(tmp_path / "run")
    first.step(*parts[2]), second.step(*parts[2])
    assert second.updates == 1
    assert_same_bits(second.state_dict(), first.state_dict())


def test_without_the_pass_the_mean_is_plain(paths):
    module, parts = Loss(MEANS["labels"]), batches(empty=None)
    trainer = accumulating(paths["labels"], disabled_passes=["means"])
    for part in parts:
        trainer.step(*part)
    descend(module, sum(module(*part) for part in parts) / 3)
    assert_state(trainer, module)


def test_a_language_model_of_transformers_is_weighed_by_its_tokens():
    class Causal(nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
            config = transformers.LlamaConfig(vocab_size=11, num_hidden_layers=1, **sizes)
            self.model = transformers.LlamaForCausalLM(config)

        def forward(self, ids, labels):
            return self.model(ids, labels=labels, use_cache=False).loss

    torch.manual_seed(0)
    module, ids = Causal(), torch.randint(11, (4, 6))
    labels = ids.masked_fill(torch.arange(6) < torch.tensor([[5], [6], [0], [2]]), -100)
    parts = [(x.clone(), y.clone()) for x, y in zip(ids.chunk(2), labels.chunk(2), strict=True)]
    trainer = accumulating(export_to_file(module, parts[0]), steps=2)
    for part in parts:
        trainer.step(*part)
    descend(module, module(ids, labels))
    assert_state(trainer, module)


def arrays(parts):
    return [tuple(tensor.numpy() for tensor in part) for part in parts]


def test_ranks_give_the_loss_and_gradient_of_the_whole_batch(paths):
    parts = batches()
    reports = on_ranks(3, train, [(path, {}, [arrays(parts)]) for path in paths.values()])
    for name, report in zip(paths, reports[2], strict=True):
        module = Loss((MEANS | OTHERS)[name])
        want = module(*union(parts)) if name in MEANS else sum(module(*p) for p in parts) / 3
        want.backward()
        loss, gradients = report["results"][0]
        assert loss == pytest.approx(want.item(), rel=1e-4), name
        for key, gradient in gradients.items():
            assert_same(gradient, module.get_parameter(key).grad)


def test_every_layout_accumulates_the_union(paths):
    parts = batches((2, 7, 4, 5), empty=2)
    layouts = [{}, {"fsdp_enabled": False}, {"fsdp_degree": 2}, {"tp_size": 2}]
    jobs, names = [], ["labels", "clamped", "two counts"]
    for layout in layouts:
        sharers = layout.get("tp_size", 1)
        spread = [part for part in parts + parts for _ in range(sharers)]
        steps = [arrays(spread[start : start + 4]) for start in range(0, len(spread), 4)]
        config = {"optimizer": SGD, "accumulation_steps": len(steps), **layout}
        jobs += [(paths[name], config, steps) for name in names]
    reports = on_ranks(4, train, jobs)[0]
    for name, report in zip(names * len(layouts), reports, strict=True):
        module = Loss(MEANS[name])
        descend(module, module(*union(parts + parts)))
        for key, weight in module.state_dict().items():
            assert_same(report["state"][key], weight)


@pytest.mark.parametrize(
    ("dtype", "size"), [(torch.float32, 1e20), (torch.float32, 3e38), (torch.float64, 1e200)]
)
@pytest.mark.parametrize("steps", [1, 2])
def test_a_gradient_whose_square_overflows_is_clipped_and_used(dtype, size, steps):
    class Dot(nn.Module):
        def __init__(self):
            super().__init__()
            self.large = nn.Parameter(torch.zeros(4, dtype=dtype))
            self.small = nn.Parameter(torch.zeros(1))

        def forward(self, x):
            return (self.large * x).sum() + self.small.sum()

    x = torch.full((4,), size, dtype=dtype)
    trainer = accumulating(export_to_file(Dot(), (x,)), steps, max_grad_norm=1e3)
    for _ in range(steps):
        trainer.step(x)
    assert trainer.last_step.gradient_norm == pytest.approx(2 * size, rel=1e-6)
    assert_same(trainer.state_dict()["large"], torch.full_like(x, -500))
