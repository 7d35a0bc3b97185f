"""Data-parallel training on real ranks gives what one process gives on the whole batch."""

import copy

import geartrain
import pytest
import torch
from helpers import assert_same, config_file, export_to_file, report, run_command
from layouts import CLIPPED, assert_trained, in_eager
from ranks import on_ranks, parts, train
from torch import nn
from torch.export import Dim
from training import ADAMW, Classifier, language_model, mlp, rows, tokens

LAYOUTS = {
    2: [
        {"fsdp_enabled": False},
        {"fsdp_enabled": False, "bucket_bytes": 0, "enable_overlap": False},
        {"bucket_bytes": 2000, "max_in_flight_bytes": 0},
        {"fsdp_reshard_after_forward": False, "bucket_bytes": 0},
        {"fsdp_modules": ["net.1.0", "*.2.weight"], "disabled_passes": ["schedule", "simplify"]},
        {"recompute": ["net.1.*"], "bucket_bytes": 0, "max_in_flight_bytes": 5000},
    ],
    3: [{}, {"bucket_bytes": 0}, {"bucket_bytes": 500, "enable_overlap": False}],
    4: [
        {"fsdp_degree": 2, "bucket_bytes": 500},
        {"fsdp_degree": 2, "bucket_bytes": 0, "enable_overlap": False},
        {"tp_size": 2, "recompute": ["net.1.*"], "bucket_bytes": 500},
        {"tp_size": 2, "fsdp_degree": 1},
    ],
}


def awkward_model():
    """Tied, frozen and unused weights, and one that leaves some ranks an empty shard."""
    module = language_model()
    module.net[1][0].qkv.weight.requires_grad_(False)
    module.unused = nn.Parameter(torch.ones(7))
    module.net.append(nn.Sequential(nn.Linear(23, 2), nn.Tanh(), nn.Linear(2, 23)))
    return module


@pytest.fixture(scope="module")
def dynamic():
    module = awkward_model()
    shapes = ({0: Dim("b", max=64), 1: Dim("s", max=64)},) * 2
    return module, export_to_file(module, tokens(), dynamic_shapes=shapes)


@pytest.mark.parametrize("count", LAYOUTS)
def test_every_layout_trains_as_torch_does(dynamic, count):
    module, path = dynamic
    batches = [tokens(12) for _ in range(3)]
    jobs = [
        (path, CLIPPED | layout, [parts(b, count, layout.get("tp_size", 1)) for b in batches])
        for layout in LAYOUTS[count]
    ]
    want = in_eager(module, batches)
    for reports in zip(*on_ranks(count, train, jobs), strict=True):
        assert_trained(reports, *want)


def test_accumulation_and_gradients_alone(dynamic):
    module, path = dynamic
    batches = [tokens(6) for _ in range(4)]
    steps = [parts(batch, 3) for batch in batches]
    jobs = [(path, CLIPPED | {"accumulation_steps": 2}, steps), (path, {}, steps[:1])]
    accumulated, alone = zip(*on_ranks(3, train, jobs), strict=True)
    assert_trained(accumulated, *in_eager(module, batches, accumulate=2))
    module = copy.deepcopy(module)
    module(*batches[0]).backward()
    for found in alone:
        for name, gradient in found["results"][0][1].items():
            assert_same(gradient, module.get_parameter(name).grad)
        whole = sum(weight.nbytes for weight in module.parameters())
        assert found["weights_bytes"] < 0.4 * whole


def test_half_types_and_a_batch_that_is_not_finite():
    module = Classifier(nn.Linear(5, 19), nn.Tanh(), nn.Linear(19, 3))
    batches = [rows(4) for _ in range(3)]
    batches[1][0][3] = torch.nan
    half = copy.deepcopy(module).half()
    narrow = [(x.half(), target) for x, target in batches]
    settings = {"optimizer": {"type": "sgd", "lr": 0.5}}
    cases = [(half, narrow, settings), (module, batches, settings | {"compute_dtype": "bfloat16"})]
    jobs, wanted = [], []
    for net, data, config in cases:
        path = export_to_file(net, data[0], dynamic_shapes=({0: Dim("b", max=8)},) * 2)
        jobs += [(path, config | {"tp_size": tp}, [parts(b, 2, tp) for b in data]) for tp in (1, 2)]
        alone = geartrain.Trainer(path, config=config)
        wanted += [([alone.step(*batch) for batch in data], alone.state_dict())] * 2
    for reports in on_ranks(2, train, jobs):
        for found, (losses, state) in zip(reports, wanted, strict=True):
            assert found["results"] == pytest.approx(losses, rel=1e-2, nan_ok=True)
            assert_same(found["state"], state, 3e-2)


def test_ranks_in_different_gears_stay_in_step(dynamic):
    module, path = dynamic
    sizes = [[(1, 3), (8, 32)], [(7, 20), (2, 8)], [(3, 40), (1, 2)]]  # 40 fits no gear.
    steps = [[tokens(*size) for size in step] for step in sizes]
    gears = [{"type": "BATCHSIZE", "gears": [2, 8]}, {"type": "SEQLEN", "gears": [8, 32]}]
    config = {"shape_handling": gears, "bucket_bytes": 0, "max_in_flight_bytes": 3000}
    arrays = [[tuple(t.numpy() for t in batch) for batch in step] for step in steps]
    planned = "--train", "--world-size", 2, "--config", config_file(config)
    largest = max(plan["total_bytes"] for plan in report("memory", path, *planned)["plans"])
    # Only the largest gear recomputes.
    jobs = [(path, config, arrays), (path, config | {"memory_budget": int(0.9 * largest)}, arrays)]
    reports = on_ranks(2, train, jobs)
    for i, step in enumerate(steps):
        want = copy.deepcopy(module)
        counts = [target.numel() for _, target in step]
        loss = sum(want(*batch) * n for batch, n in zip(step, counts, strict=True)) / sum(counts)
        loss.backward()
        for found in reports[0] + reports[1]:
            assert found["results"][i][0] == pytest.approx(loss.item(), rel=1e-4)
            for name, gradient in found["results"][i][1].items():
                assert_same(gradient, want.get_parameter(name).grad)


def test_buffers_follow_the_first_rank_and_dropout_does_not():
    module, batch = mlp(), rows(8)
    dropping = Classifier(nn.Linear(5, 64), nn.Dropout(0.5), nn.Linear(64, 3))
    half = tuple(t[:4].clone() for t in batch)
    same = [tuple(t.numpy() for t in half)] * 2
    jobs = [
        (export_to_file(module, half), {}, [parts(batch, 2)]),
        (export_to_file(dropping, tuple(t[:1].clone() for t in half)), {}, []),
    ]
    jobs[1][2].append([tuple(t[:1] for t in part) for part in same])
    module(*half)
    for with_buffers, with_dropout in on_ranks(2, train, jobs):
        for name, want in module.named_buffers():
            assert_same(with_buffers["state"][name], want)
        # A unit has no gradient only where both ranks dropped it.
        assert 0.1 < (with_dropout["results"][0][1]["net.0.bias"] == 0).mean() < 0.4


def test_memory_is_planned_without_mpi_or_weights():
    with torch.device("meta"):
        module = Classifier(*(nn.Linear(4096, 4096, bias=False) for _ in range(64)))
        path = export_to_file(module, (torch.ones(2, 4096), torch.ones(2, dtype=torch.int64)))
    whole, one = 64 * 4096 * 4096 * 4, 4096 * 4096 * 4

    def plan(**config):
        chosen = "--config", config_file({"optimizer": ADAMW, **config})
        found = report("memory", path, "--world-size", 1024, "--rank", 1023, *chosen)
        assert (found["rank"], found["rank_count"]) == (1023, 1024)
        return found["plans"][0]

    sharded = plan()
    assert sharded["weights_bytes"] == pytest.approx(3 * whole / 1024, rel=0.01)
    assert sharded["arena_bytes"] < 6 * one
    # The first layer needs no weight for its backward pass.
    assert sharded["bytes_sent"]["all_gather"] == (2 * whole - one) // 1024 * 1023
    assert sharded["bytes_sent"]["reduce_scatter"] == whole // 1024 * 1023
    kept = plan(fsdp_reshard_after_forward=False)
    assert kept["bytes_sent"]["all_gather"] == whole // 1024 * 1023
    assert kept["arena_bytes"] > whole - one
    assert plan(recompute=["net.*"])["arena_bytes"] < 6 * one
    assert plan(fsdp_enabled=False)["bytes_sent"] == {"all_reduce": pytest.approx(2 * whole, 0.01)}


def test_overlap_puts_work_between_a_start_and_its_wait(dynamic):
    def steps(**config):
        chosen = "--config", config_file({"optimizer": ADAMW, "bucket_bytes": 0, **config})
        found = report("memory", dynamic[1], "--world-size", 2, *chosen)["plans"][0]["steps"]
        return [step["op"] for step in found if step["name"] != "loss.reduce"]

    def most_in_flight_during_products(ops):
        starts = {"all_gather": 1, "reduce_scatter": 1, "all_reduce": 1, "wait": -1}
        changes = torch.tensor([starts.get(op, 0) for op in ops]).cumsum(0).tolist()
        return max(n for op, n in zip(ops, changes, strict=True) if "matmul" in op)

    assert most_in_flight_during_products(steps(enable_overlap=False)) == 0
    assert most_in_flight_during_products(steps(max_in_flight_bytes=0)) == 2
    assert most_in_flight_during_products(steps()) > 10
    assert steps(bucket_bytes=1 << 20).count("reduce_scatter") == 1


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"fsdp_degree": 4}, "fsdp_degree 4 does not divide the world size of 6"),
        ({"tp_size": 4}, "tp_size 4 does not divide the world size of 6"),
        ({"fsdp_degree": 2, "fsdp_enabled": False}, "need fsdp_enabled"),
        ({"fsdp_modules": ["nothing"]}, "fsdp_modules: 'nothing' matches no weight"),
        ({"disabled_passes": ["data_parallel"]}, "needs a pass that averages the gradients"),
    ],
)
def test_what_does_not_fit_is_refused(dynamic, config, message):
    chosen = "--train", "--world-size", 6, "--config", config_file(config)
    assert message in run_command("memory", dynamic[1], *chosen, exit_code=1).stderr
