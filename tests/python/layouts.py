"""Compares training under any layout with one PyTorch process."""

import copy
import json

import pytest
from helpers import assert_same, config_file, export_to_file, report, run_command
from ranks import as_arrays, on_ranks, train_on_whole_batches
from torch import nn
from training import ADAMW, torch_optimizer

CLIPPED = {"optimizer": ADAMW, "max_grad_norm": 0.5}


def in_eager(module, batches, accumulate=1):
    module = copy.deepcopy(module)
    optimizer = torch_optimizer(ADAMW, module.parameters())
    losses = []
    for i, batch in enumerate(batches, 1):
        loss = module(*batch)
        (loss / accumulate).backward()
        losses.append(loss.item())
        if i % accumulate == 0:
            nn.utils.clip_grad_norm_(module.parameters(), CLIPPED["max_grad_norm"])
            optimizer.step()
            optimizer.zero_grad()
    return losses, module.state_dict()


def assert_trained(reports, losses, state):
    for found in reports:
        assert found["results"] == reports[0]["results"] == pytest.approx(losses, rel=1e-4)
        assert found["state"].keys() == state.keys()
        assert_same([found["state"][name] for name in state], list(state.values()), 2e-3)


def part_of(batch, count, config):
    sharers = config.get("pp_size", 1) * config.get("cp_size", 1) * config.get("tp_size", 1)
    return tuple(x.chunk(count // sharers)[0].clone() for x in batch)


def run_layouts(count, jobs, dynamic_shapes=None, **options):
    """Each job is a module, its batches and a configuration. Gives each one's reports by rank."""
    paths = {}
    work = []
    for module, batches, config in jobs:
        part = part_of(batches[0], count, config)
        key = id(module), part[0].shape
        if key not in paths:
            paths[key] = export_to_file(module, part, dynamic_shapes=dynamic_shapes)
        work.append((paths[key], {**CLIPPED, **config}, as_arrays(batches)))
    return list(zip(*on_ranks(count, train_on_whole_batches, work, **options), strict=True))


def assert_layouts_train(count, jobs, **options):
    found = run_layouts(count, jobs, **options)
    for (module, batches, config), reports in zip(jobs, found, strict=True):
        wanted = in_eager(module, batches, config.get("accumulation_steps", 1))
        try:
            assert_trained(reports, *wanted)
        except AssertionError as error:
            error.add_note(f"under {json.dumps(config)}")
            raise
    return found


def plan_of(path, count, rank=0, **config):
    chosen = "--world-size", count, "--rank", rank, "--config", config_file({**CLIPPED, **config})
    return report("memory", path, *chosen)["plans"][0]


def refusal_of(path, count, **config):
    chosen = "--world-size", count, "--config", config_file({**CLIPPED, **config})
    return run_command("memory", path, *chosen, exit_code=1).stderr
