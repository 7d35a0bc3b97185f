"""Evaluators and adapters on sharded weights."""

import os

import geartrain
import pytest
import torch
from helpers import assert_same, export_to_file
from ranks import on_ranks, parts
from torch import nn
from training import ADAMW, Classifier, rows


def adapt(rank, paths, config, batch, folder):
    trainer = geartrain.Trainer(paths[0], config=config)
    evaluate = trainer.evaluator(paths[1], prefix="net.")
    results = []
    for _ in range(2):
        trainer.step(*batch[rank])
        results.append((evaluate(batch[rank][0]), trainer.state_dict()))
    trainer.save(folder, trained_only=True)
    trainer.load(folder)
    return results


@pytest.mark.parametrize("layout", [{}, {"fsdp_enabled": False}, {"tp_size": 2}], ids=str)
def test_an_adapter_is_evaluated_and_saved_under_each_layout(layout, tmp_path):
    torch.manual_seed(0)
    module = Classifier(nn.Linear(5, 32).requires_grad_(False), nn.Tanh(), nn.Linear(32, 4))
    batch = parts(rows(), 2, layout.get("tp_size", 1))
    example = tuple(map(torch.tensor, batch[0]))
    paths = [str(export_to_file(module, example)), str(export_to_file(module.net, example[:1]))]
    config = {"enable_mpi": True, "optimizer": ADAMW, **layout}
    for (x, _), results in zip(
        batch, on_ranks(2, adapt, paths, config, batch, str(tmp_path)), strict=True
    ):
        for got, weights in results:
            module.load_state_dict({name: torch.tensor(w) for name, w in weights.items()})
            assert_same(got, module.net(torch.tensor(x)))
    alone = geartrain.Trainer(paths[0], config={"optimizer": ADAMW})
    alone.load(tmp_path)
    assert_same(dict(alone.state_dict()), dict(module.state_dict()))


def evaluate_once(rank, paths, config, x):
    trainer = geartrain.Trainer(paths[0], config=config)
    evaluate = trainer.evaluator(paths[1], "net.", {"max_in_flight_bytes": 0})
    return evaluate(x[rank]), evaluate.memory()["arena_bytes"]


@pytest.mark.parametrize(
    "count, layout", [(3, {}), (3, {"tp_size": 3}), (4, {"tp_size": 2})], ids=str
)
def test_an_evaluator_joins_a_few_weights_at_a_time(count, layout):
    torch.manual_seed(0)
    module = Classifier(*(layer for _ in range(16) for layer in (nn.Linear(199, 199), nn.Tanh())))
    x = torch.randn(count, 2, 199)
    paths = [export_to_file(module, (x[0], torch.arange(2))), export_to_file(module.net, (x[0],))]
    config = {"enable_mpi": True, "optimizer": ADAMW, **layout}
    results = on_ranks(count, evaluate_once, list(map(str, paths)), config, x.numpy())
    for own, (got, arena_bytes) in zip(x, results, strict=True):
        assert_same(got, module.net(own))
        assert arena_bytes < 8 * 199 * 199 * 4


def save_beside_steps(rank, path, optimizer, batch, folder):
    trainer = geartrain.Trainer(path, config={"enable_mpi": True, "optimizer": optimizer})
    trainer.step(*batch[rank])
    saved = trainer.state_dict()
    trainer.save(folder + "/first", background=True)
    while not geartrain.sum_over_ranks([os.path.exists(folder + "/first/latest")])[0]:
        trainer.step(*batch[rank])
    trainer.save(folder + "/last", "at the end", background=True)
    return saved


def test_ranks_commit_a_save_in_a_later_step_or_at_their_end(tmp_path):
    module, batch = Classifier(nn.Linear(5, 3)), parts(rows(), 2)
    path = str(export_to_file(module, rows(4)))
    saved = on_ranks(2, save_beside_steps, path, ADAMW, batch, str(tmp_path))[0]
    alone = geartrain.Trainer(path, config={"optimizer": ADAMW})
    alone.load(tmp_path / "first")
    assert_same(saved, alone.state_dict(), 0)
    assert alone.load(tmp_path / "last") == "at the end"
