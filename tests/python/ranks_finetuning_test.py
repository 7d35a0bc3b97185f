"""Evaluators and adapters on sharded weights."""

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
