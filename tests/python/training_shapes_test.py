"""Gears and recomputation change no gradient. GEARTRAIN_SEEDS=N tries more random graphs."""

import os

import geartrain
import numpy
import pytest
import torch
from helpers import assert_same, config_file, export_to_file, ir_file, report
from random_graph import RandomGraph
from torch import nn
from torch.export import Dim
from training import (
    ADAMW,
    Classifier,
    assert_gradients,
    assert_same_bits,
    language_model,
    tokens,
    trainer_of,
)

NAN = float("nan")
TOKEN_SHAPES = ({0: Dim("b", max=64), 1: Dim("s", max=64)},) * 2
TOKEN_GEARS = {
    "shape_handling": [
        {"type": "BATCHSIZE", "gears": [4]},
        {"type": "SEQLEN", "gears": [8, 16], "value": -7},
    ],
    "strict_gears": True,
}


def test_padded_rows_and_positions_change_nothing():
    module = language_model()
    trainer = trainer_of(module, tokens(), TOKEN_GEARS, TOKEN_SHAPES)
    for size in [(1, 2), (3, 7), (4, 8), (2, 13)]:
        assert_gradients(module, tokens(*size), trainer)
    assert trainer.stats()["plans_compiled"] == 2
    with pytest.raises(geartrain.Error, match="the loss of a training step joins the rows"):
        trainer.gradients(*tokens(5, 3))


def test_padding_changes_no_draw_of_dropout():
    module = language_model(dropout=0.3)
    geared, exact = (
        trainer_of(module, tokens(), {"optimizer": ADAMW, **config}, TOKEN_SHAPES)
        for config in (TOKEN_GEARS, {})
    )
    for size in [(3, 7), (2, 13)]:
        batch = tokens(*size)
        assert geared.step(*batch) == pytest.approx(exact.step(*batch), rel=1e-5)
    assert_same(geared.state_dict(), exact.state_dict(), 1e-3)


def test_batch_norm_sees_only_the_real_images():
    torch.manual_seed(0)
    module = Classifier(
        nn.Conv2d(2, 5, 3, 2, 1, bias=False),
        nn.BatchNorm2d(5),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(5, 4, 3, 2, 1),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )

    def images(batch, height):
        return torch.randn(batch, 2, height, 9), torch.randint(4, (batch,))

    shapes = {0: Dim.AUTO, 2: Dim.AUTO}, {0: Dim.AUTO}
    rules = [
        {"type": "BATCHSIZE", "gears": [4], "value": NAN, "indices": [0]},
        {"type": "SEQLEN", "gears": [32], "value": NAN, "dimensions": [2], "indices": [0]},
    ]
    trainer = trainer_of(
        module, images(3, 20), {"shape_handling": rules, "strict_gears": True}, shapes
    )
    for size in [(2, 17), (3, 22), (4, 32)]:
        assert_gradients(module, images(*size), trainer, 1e-3)


def with_a_loss(graph):
    """Makes the graph's input depend on a weight, and its first output into a loss."""
    lines = graph.ir.split("\n")[:-1]
    at = next(i for i, line in enumerate(lines) if " = input" in line)
    name, kind = lines[at].split(" = ")
    lines[at] = f"""%x = {kind}
        %w = constant {{name = "w", trainable = 1, data = [0.9]}} : f32[]
        %v = constant {{name = "v", trainable = 1, data = [0.1]}} : f32[]
        %c = cos(%x) %cv = mul(%c, %v) %xw = mul(%x, %w) {name} = add(%xw, %cv)"""
    lines[
        -1
    ] = f"""%s = sin({lines[-1][7:-1]}) %t = reduce(%s) {{kind = "mean", axes = [0, 1, 2, 3]}}
        %loss = add(%t, %w) output(%loss)"""
    return ir_file("\n".join(lines))


def test_random_graphs_have_the_gradients_of_the_reference():
    seeds = int(os.environ.get("GEARTRAIN_SEEDS", 200))
    padded = 0
    for seed in range(seeds):
        graph = RandomGraph(seed)
        path = with_a_loss(graph)
        rules = [
            {"type": "SYMBOL", "symbol": "b", "gears": [2, 5], "value": NAN},
            {"type": "SYMBOL", "symbol": "s", "gears": [4, 9], "value": [NAN, 1e30, 0][seed % 3]},
        ]
        geared = geartrain.Trainer(path, config={"shape_handling": rules, "poison_memory": True})
        exact = geartrain.Trainer(
            path, device="reference", config={"disabled_passes": ["simplify"]}
        )
        random = numpy.random.default_rng(seed)
        for b, s in zip(random.integers(1, 6, 2), random.integers(1, 10, 2), strict=True):
            shape = [{"b": b, "s": s}.get(size) or int(size) for size in graph.input_shape]
            x = random.standard_normal(shape, numpy.float32)
            got, want = (
                [loss, *g.values()] for loss, g in (geared.gradients(x), exact.gradients(x))
            )
            context = f"seed {seed}, b = {b}, s = {s}\n{path.read_text()}"
            numpy.testing.assert_allclose(got, want, 2e-3, 2e-4, err_msg=context)
        padded += geared.stats()["exact_calls"] == 0
    assert padded > 0.9 * seeds


@pytest.fixture(scope="module")
def deep():
    batch = tokens(8, 48)
    return export_to_file(language_model(layers=12, width=32, dropout=0.1), batch), batch


def after_a_step(deep, **config):
    path, batch = deep
    trainer = geartrain.Trainer(path, config={"optimizer": ADAMW, "poison_memory": True, **config})
    trainer.step(*batch)
    return trainer.state_dict(), trainer.memory()


def test_recomputation_by_module_halves_the_arena_and_changes_no_bit(deep):
    weights, memory = after_a_step(deep)
    again, less = after_a_step(deep, recompute=["net.1.*"])
    assert_same_bits(again, weights)
    assert less["arena_bytes"] < memory["arena_bytes"] / 2


def test_recomputation_meets_a_budget_with_no_more_work_than_it_needs(deep):
    weights, memory = after_a_step(deep)
    kept = memory["weights_bytes"] + memory["training_state_bytes"]
    steps = []
    for share in (1.5, 0.8, 0.6, 0.45):
        budget = int(kept + share * memory["arena_bytes"])
        assert_same_bits(after_a_step(deep, memory_budget=budget)[0], weights)
        config = config_file({"optimizer": ADAMW, "memory_budget": budget})
        steps.append(len(report("memory", deep[0], "--config", config)["plans"][0]["steps"]))
    assert steps == sorted(set(steps))
    with pytest.raises(geartrain.Error, match="memory_budget"):
        after_a_step(deep, memory_budget=kept + 1000)


def test_the_memory_report_has_the_categories_of_training(deep):
    plan = report("memory", deep[0], "--config", config_file({"optimizer": ADAMW}))["plans"][0]
    held = {"weights": 0, "optimizer": 0, "state": 0}
    for weight in plan["weights"]:
        held[weight["category"]] += weight["bytes"]
    assert held["optimizer"] == pytest.approx(2 * held["weights"], rel=0.05)
    assert {"activations", "gradients"} <= {tensor["category"] for tensor in plan["tensors"]}
    names = [step["name"] for step in plan["steps"]]
    assert names[0] == plan["fp_start"] and plan["bp_end"].endswith(".grad")
    assert names.index(plan["bp_end"]) < len(names) - 1
