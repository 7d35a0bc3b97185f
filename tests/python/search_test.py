"""The search for a layout lists only what can run, and its estimates follow the plans."""

import pytest
from helpers import config_file, export_to_file, report, run_command
from layouts import CLIPPED, plan_of
from training import language_model, mlp, rows, tokens

RATES = "--flops", "5e10", "--host-link-speed", "2e9"


def search(path, count, *options, memory=1e12, config=CLIPPED):
    arguments = "--world-size", count, "--search", "--config", config_file(config)
    return "memory", path, *arguments, "--memory", memory, *RATES, *options


@pytest.fixture(scope="module")
def path():
    return export_to_file(language_model(layers=4, width=128), tokens(8, 64))


def test_each_layout_compiles_in_about_the_memory_that_it_says(path):
    found = report(*search(path, 4))["layouts"]
    seconds = [layout["estimated_seconds"] for layout in found]
    assert seconds == sorted(seconds)
    for key in ("pp_size", "cp_size", "tp_size", "fsdp_degree"):
        assert any(layout["config"][key] > 1 for layout in found)
    module = language_model(layers=4, width=128)
    parts = {ranks: export_to_file(module, tokens(8 // ranks, 64)) for ranks in (1, 2, 4)}
    for layout in found:
        plan = plan_of(parts[layout["data_ranks"]], 4, max_in_flight_bytes=0, **layout["config"])
        assert layout["estimated_bytes"] == pytest.approx(plan["total_bytes"], rel=0.4), layout


def test_memory_and_links_decide(path):
    sizes = [layout["estimated_bytes"] for layout in report(*search(path, 4))["layouts"]]
    limit = sorted(sizes)[2]
    tight = report(*search(path, 4, memory=limit))
    assert all(layout["estimated_bytes"] <= limit for layout in tight["layouts"])
    assert tight["too_large"]
    slow = report(*search(path, 4, "--ranks-per-host", 1, "--network-speed", "1e6"))
    assert slow["layouts"][0]["config"]["pp_size"] == 4
    failed = run_command(*search(path, 4, memory=1000), exit_code=1)
    assert "no layout fits" in failed.stderr and "Estimates" in failed.stdout


def test_what_the_model_does_not_allow_is_left_out():
    found = report(*search(export_to_file(mlp(), rows()), 2))
    assert all(layout["config"]["microbatches"] == 1 for layout in found["layouts"])
    assert any("needs a sum over the whole batch" in text for text in found["obstacles"])


def test_wrong_calls(path):
    assert "requires" in run_command("memory", path, "--search", exit_code=2).stderr
    chosen = run_command(*search(path, 2, config={**CLIPPED, "tp_size": 2}), exit_code=1)
    assert "leave out tp_size" in chosen.stderr
    assert "above 0" in run_command(*search(path, 2, memory=0), exit_code=1).stderr
