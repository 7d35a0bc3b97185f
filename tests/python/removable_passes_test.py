"""A pass is its folder: deleting that removes the pass, with no rebuild, and answers hold."""

import json
import shutil

import pytest
import torch
from helpers import INSTALLATION, assert_same, export_to_file, run_command
from safetensors.torch import load_file, save_file
from torch import nn


def passes(installation):
    report = json.loads(run_command("plugins", "--json", installation=installation).stdout)
    return {plugin["name"] for plugin in report["plugins"] if plugin["kind"] == "pass"}


PASSES = passes(INSTALLATION)


@pytest.fixture(scope="module")
def case():
    torch.manual_seed(0)
    image_layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2)
    module = nn.Sequential(*image_layers, nn.Linear(16, 6), nn.GELU(), nn.LayerNorm(6))
    x = torch.randn(2, 3, 10, 10)
    module(x * 2 + 1)  # Gives the batch norm statistics.
    path = export_to_file(module.eval(), (x,))
    save_file({"input": x}, path.with_name("in"))
    return path, module(x)


def copy_without(names, folder):
    def left_out(parent, entries):
        return names if parent.endswith("/plugins") else ()

    return shutil.copytree(str(INSTALLATION), folder / "copy", ignore=left_out)


def test_the_expected_passes_are_installed():
    assert {"simplify", "decompose", "specialize", "fusion", "gears", "rows", "schedule"} <= PASSES


@pytest.mark.parametrize("name", sorted(PASSES))
def test_the_answer_holds_without(name, case, tmp_path):
    installation, (path, want) = copy_without([name], tmp_path), case
    assert passes(installation) == PASSES - {name}
    files = "--inputs", path.with_name("in"), "--outputs", tmp_path / "out"
    run_command("run", path, *files, installation=installation)
    assert_same(load_file(tmp_path / "out")["output_0"], want)


def test_a_deleted_pass_no_longer_runs_until_its_folder_is_named(case, tmp_path):
    def optimized(*options, **where):
        return run_command("inspect", case[0], "--ir=optimized", *options, **where).stdout

    installation = copy_without(["fusion"], tmp_path)
    folder = INSTALLATION / "lib/geartrain/plugins/fusion"
    assert "fusion(" in optimized()
    assert "fusion(" not in optimized(installation=installation)
    assert "fusion(" in optimized("--plugin-dir", folder, installation=installation)
