"""Muon follows torch.optim.Muon, alone and under any layout."""

import copy

import geartrain
import pytest
import torch
from helpers import export_to_file
from layouts import plan_of, run_layouts
from training import ADAMW, language_model, tokens, torch_optimizer, trainer_of

OTHERS = ["net.0", "*.bias", "*norm*", "*.mlp.0"]


def settings(**muon):
    return {"type": "muon", "lr": 0.02, **muon, "groups": [{"params": OTHERS, **ADAMW}]}


def assert_follows_torch(module, batches, muon, losses, state):
    before = copy.deepcopy(module.state_dict())
    module = copy.deepcopy(module)
    matrices = [w for w in module.net[1].parameters() if w.dim() == 2]
    others = [w for w in module.parameters() if all(w is not m for m in matrices)]
    optimizers = torch.optim.Muon(matrices, **{"lr": 0.02, **muon}), torch_optimizer(ADAMW, others)
    for batch, found in zip(batches, losses, strict=True):
        module.zero_grad()
        loss = module(*batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 0.5)
        for optimizer in optimizers:
            optimizer.step()
        assert found == pytest.approx(loss.item(), rel=1e-3)
    # Each of the iteration's results is rounded to bfloat16, so last bits grow to a few percent.
    for name, want in module.state_dict().items():
        error = (torch.as_tensor(state[name]) - want).norm()
        assert error <= 0.05 * (want - before[name]).norm() + 1e-6, name


@pytest.mark.parametrize(
    "muon",
    [
        {},
        {"nesterov": False, "momentum": 0.5, "weight_decay": 1.0},
        {"adjust_lr_fn": "match_rms_adamw", "ns_steps": 2, "ns_coefficients": (2, -1.5, 0.5)},
        {"eps": 1.0, "ns_steps": 1},
    ],
)
def test_on_one_rank(muon):
    module, batches = language_model(), [tokens(4, 16) for _ in range(3)]
    trainer = trainer_of(module, batches[0], {"optimizer": settings(**muon), "max_grad_norm": 0.5})
    losses = [trainer.step(*batch) for batch in batches]
    assert_follows_torch(module, batches, muon, losses, trainer.state_dict())


@pytest.mark.parametrize(
    ("count", "configs"),
    [
        (3, [{}, {"fsdp_enabled": False}]),
        (4, [{"tp_size": 2}, {"pp_size": 2, "microbatches": 2}, {"fsdp_degree": 2}]),
    ],
)
def test_on_several(count, configs):
    module, batches = language_model(), [tokens(12, 16) for _ in range(3)]
    jobs = [(module, batches, {"optimizer": settings(), **config}) for config in configs]
    for reports in run_layouts(count, jobs):
        assert_follows_torch(module, batches, {}, reports[-1]["results"], reports[-1]["state"])


def test_each_sharded_matrix_is_orthogonalized_once():
    path = export_to_file(language_model(), tokens())

    def matrices(count, rank=0):
        steps = plan_of(path, count, rank, optimizer=settings())["steps"]
        return [s["name"] for s in steps if "matmul" in s["op"] and "orthogonalize" in s["name"]]

    assert sorted(name for rank in range(3) for name in matrices(3, rank)) == sorted(matrices(1))
    assert matrices(3)


def test_a_group_of_another_type_has_that_types_defaults():
    module, batch = language_model(), tokens()
    group = {"params": ["*"], "type": "sgd"}
    trainers = [
        trainer_of(module, batch, {"optimizer": optimizer})
        for optimizer in (
            {"type": "muon", "lr": 0.1, "groups": [group]},
            {"type": "sgd", "lr": 0.1},
        )
    ]
    grouped, plain = ([each.step(*batch) for _ in range(3)] for each in trainers)
    assert grouped == plain


def test_what_is_no_matrix_is_refused():
    with pytest.raises(geartrain.Error, match=r"muon takes matrices only, and '.*' has rank 1"):
        trainer_of(language_model(), tokens(), {"optimizer": {"type": "muon"}})
