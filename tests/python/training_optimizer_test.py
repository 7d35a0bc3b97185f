"""Steps follow torch.optim."""

import math

import geartrain
import pytest
import torch
from helpers import export_to_file
from torch import nn
from training import ADAMW, assert_same_bits, assert_state, mlp, rows, torch_optimizer, trainer_of


def follow(module, trainer, optimizer, steps=6, max_norm=math.inf, before_step=lambda step: None):
    for step in range(steps):
        before_step(step)
        batch = rows()
        batch = batch[0].to(module.net[0].weight.dtype), batch[1]
        optimizer.zero_grad()
        loss = module(*batch)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(module.parameters(), max_norm).item()
        optimizer.step()
        assert trainer.step(*batch) == pytest.approx(loss.item(), rel=1e-5)
        rate = optimizer.param_groups[0]["lr"]
        assert trainer.last_step[1:] == pytest.approx((norm, rate, step + 1, True, False), rel=1e-4)
    assert_state(trainer, module, 1e-9 if loss.dtype == torch.float64 else 1e-3)


def double_trainer(module, config):
    x, target = rows()
    return trainer_of(module.double(), (x.double(), target), config)


@pytest.mark.parametrize(
    "settings",
    [
        {"type": "sgd"},
        {"type": "sgd", "lr": 0.1, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1},
        {"type": "sgd", "lr": 0.1, "momentum": 0.8, "nesterov": True, "maximize": True},
        {"type": "adam", "eps": 1e-4},
        {"type": "adam", "lr": 0.05, "betas": (0.5, 0.6), "weight_decay": 0.1, "amsgrad": True},
        {"type": "adamw", "eps": 1e-4},
        {**ADAMW, "maximize": True},
        {"type": "rmsprop", "eps": 1e-4},
        {"type": "rmsprop", "eps": 1e-4, "alpha": 0.9, "momentum": 0.8, "weight_decay": 0.1},
        {"type": "rmsprop", "eps": 1e-4, "lr": 1e-3, "centered": True, "maximize": True},
    ],
)
def test_the_arithmetic_is_that_of_torch_optim(settings):
    config = {"optimizer": settings, "max_grad_norm": 0.5}
    for make in (double_trainer, lambda module, config: trainer_of(module, rows(), config)):
        module = mlp()
        trainer = make(module, config)
        follow(module, trainer, torch_optimizer(settings, module.parameters()), max_norm=0.5)


def test_a_glob_that_matches_a_module_takes_its_weights():
    trainers = [
        trainer_of(mlp(), rows(), {"optimizer": {**ADAMW, "groups": [{"params": [glob], "lr": 0}]}})
        for glob in ("net.0", "net.0.*")
    ]
    before, batch = trainers[0].state_dict(), rows()
    for trainer in trainers:
        trainer.step(*batch)
        kept = {key for key, value in trainer.state_dict().items() if (value == before[key]).all()}
        assert kept == {"net.0.weight", "net.0.bias"}


def test_groups_take_their_own_settings_and_rates():
    module = mlp()
    groups = [
        {"params": ["net.1.*", "net.0.bias"], "weight_decay": 0},
        {"params": ["*.bias"], "lr": 0.1},
    ]
    trainer = double_trainer(module, {"optimizer": {**ADAMW, "groups": groups}})
    first, norm, _, last = module.net
    theirs = [
        {"params": [first.weight, last.weight]},
        {"params": [*norm.parameters(), first.bias], "weight_decay": 0},
        {"params": [last.bias], "lr": 0.1},
    ]
    optimizer = torch_optimizer(ADAMW, theirs)

    def change_rates(step):
        trainer.set_learning_rate([0.03, None, 0][step % 3])
        trainer.set_learning_rate(0.01 * step, group=1)
        rates = [[0.03, ADAMW["lr"], 0][step % 3]] * 2 + [0.01 * step]
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    follow(module, trainer, optimizer, before_step=change_rates)
    assert trainer.stats()["plans_compiled"] == 1
    with pytest.raises(geartrain.Error, match="no group 2"):
        trainer.set_learning_rate(0.1, group=2)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ({"warmup_steps": 4}, [0.25, 0.5, 0.75, 1, 1, 1]),
        ({"type": "linear", "total_steps": 4}, [1, 0.75, 0.5, 0.25, 0, 0]),
        (
            {"type": "cosine", "warmup_steps": 2, "total_steps": 5, "final_factor": 0.2},
            [0.5, 1, 1, 0.8, 0.4, 0.2, 0.2],
        ),
    ],
)
def test_schedules(schedule, factors):
    module = mlp()
    trainer = double_trainer(module, {"optimizer": ADAMW, "lr_schedule": schedule})
    optimizer = torch_optimizer(ADAMW, module.parameters())

    def set_rate(step):
        optimizer.param_groups[0]["lr"] = ADAMW["lr"] * factors[step]

    follow(module, trainer, optimizer, len(factors), before_step=set_rate)


def test_frozen_and_unused_weights_stay_untouched():
    module = mlp()
    module.net[3].weight.requires_grad_(False)
    module.unused = nn.Parameter(torch.ones(2))
    module.register_buffer("private", torch.ones(2), persistent=False)
    before = {name: module.state_dict()[name].clone() for name in ("unused", "net.3.weight")}
    trainer = trainer_of(module, rows(), {"optimizer": ADAMW})
    follow(module, trainer, torch_optimizer(ADAMW, module.parameters()))
    assert_same_bits({name: trainer.state_dict()[name] for name in before}, before)


def test_accumulation_takes_the_mean_over_its_batches():
    module = mlp()
    config = {"optimizer": ADAMW, "accumulation_steps": 3, "max_grad_norm": 0.2}
    trainer = trainer_of(module, rows(), config)
    optimizer = torch_optimizer(ADAMW, module.parameters())
    for step in range(1, 8):
        batch = rows()
        trainer.step(*batch)
        (module(*batch) / 3).backward()
        if step % 3 == 0:
            nn.utils.clip_grad_norm_(module.parameters(), 0.2)
            optimizer.step()
            optimizer.zero_grad()
        assert trainer.last_step[3:] == (step // 3, step % 3 == 0, False)
        assert_state(trainer, module, 1e-3)


@pytest.mark.parametrize("batches", [1, 2])
def test_a_batch_that_is_not_finite_leaves_no_trace(batches, capfd):
    config = {"optimizer": ADAMW, "accumulation_steps": batches}
    module = mlp()
    if batches > 1:
        module.net[1].eval()  # Its statistics would count the sound batch of a skipped update.
    spoiled, clean = (trainer_of(module, rows(), config) for _ in range(2))
    data = [rows() for _ in range(4)]
    for step, batch in enumerate(data):
        if step == 2:
            assert math.isnan(spoiled.step(batch[0] * math.inf, batch[1]))
            for _ in range(batches - 1):
                spoiled.step(*batch)
            assert spoiled.last_step.skipped and not spoiled.last_step.updated
        assert spoiled.step(*batch) == clean.step(*batch)
    assert_same_bits(spoiled.state_dict(), clean.state_dict())
    assert capfd.readouterr().err.count("not finite") == 1


def test_a_step_that_fails_changes_nothing():
    trainer = trainer_of(mlp(), rows(), {"optimizer": ADAMW})
    trainer.step(*rows())
    before = trainer.state_dict()
    with pytest.raises(geartrain.Error, match="out of range"):
        trainer.step(rows()[0], torch.full((8,), 3))
    assert_same_bits(trainer.state_dict(), before)
    assert trainer.updates == 1


def test_the_update_is_made_in_place():
    module = mlp()
    module.net.extend([nn.Linear(3, 700), nn.Linear(700, 700), nn.Linear(700, 3)])
    weights = sum(tensor.nbytes for tensor in module.state_dict().values())
    memory = trainer_of(module, rows(), {"optimizer": ADAMW}, threads=1).memory()
    assert memory["weights_bytes"] == pytest.approx(weights, rel=0.01)
    assert memory["training_state_bytes"] == pytest.approx(2 * weights, rel=0.01)
    assert memory["arena_bytes"] < 1.2 * weights


def test_an_optimizer_of_ones_own():
    module = mlp()
    trainer = trainer_of(module, rows())
    batch = rows()
    first, gradients = trainer.gradients(*batch)
    weights = trainer.state_dict()
    trainer.load_state_dict({name: weights[name] - 0.1 * g for name, g in gradients.items()})
    assert trainer.gradients(*batch)[0] < first
    with pytest.raises(geartrain.Error, match="needs an optimizer"):
        trainer.step(*batch)
    with pytest.raises(geartrain.Error, match=r"'net.0.bias' is float32\[19\], not float32\[2\]"):
        trainer.load_state_dict({"net.0.bias": torch.ones(2)})


@pytest.fixture(scope="module")
def path():
    return export_to_file(mlp(), rows())


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"optimizer": {}}, "type must be given"),
        ({"optimizer": {"type": "adamax"}}, "did you mean 'adam"),
        ({"optimizer": {"type": "sgd", "momentun": 1}}, "did you mean 'momentum'"),
        ({"optimizer": {"type": "sgd", "eps": 1}}, "sgd takes no"),
        ({"optimizer": {"type": "sgd", "nesterov": True}}, "nesterov needs"),
        ({"optimizer": {**ADAMW, "momentum": 0.9}}, "adamw takes no momentum"),
        ({"optimizer": {**ADAMW, "betas": [0.9, 1]}}, "betas must"),
        ({"optimizer": {**ADAMW, "lr": math.nan}}, "lr must be finite"),
        ({"optimizer": {**ADAMW, "groups": [{"lr": 1}]}}, r"groups\[0\]: params"),
        ({"optimizer": {**ADAMW, "groups": [{"params": ["*norm*"]}]}}, "matches no weight"),
        ({"optimizer": ADAMW, "lr_schedule": {"type": "cosine"}}, "total_steps"),
        ({"optimizer": ADAMW, "max_grad_norm": 0}, "max_grad_norm"),
        ({"optimizer": ADAMW, "accumulation_steps": 0}, "accumulation_steps"),
        ({"max_grad_norm": 1}, "max_grad_norm needs an optimizer"),
        ({"compute_dtype": "float16"}, "compute_dtype"),
        ({"recompute": ["layers.*"]}, "matches no module"),
    ],
)
def test_a_wrong_setting_is_named(path, config, message):
    with pytest.raises(geartrain.Error, match=message):
        geartrain.Trainer(path, config=config)
