"""A pass's state is joined from the ranks' pieces, with or without a record of whose it is."""

import os
import subprocess

import geartrain
import pytest
from helpers import INSTALLATION, assert_same, export_to_file
from ranks import on_ranks, parts, try_on_ranks
from safetensors.torch import load_file
from torch import nn
from training import ADAMW, Classifier, rows

FORGETFUL = r"""
#include <geartrain/sdk/plugin.h>
using namespace geartrain::sdk;
struct Forgetful : Pass {
  static constexpr char kName[] = "forgetful";
  Status Run(Graph graph, Config config) override {
    context().Leave<record::AddedState>({});
    for (const Node node : graph.nodes()) {
      if (!config.Get<bool>("stray") || !node.Is("state")) continue;
      if (node.GetString("name") != "exp_avg/net.0.weight") continue;
      Builder(graph, node).Clone(node, {}, {{"name", "stray/net.0.weight"}});
    }
    return {};
  }
};
GEARTRAIN_REGISTER_PASS(Forgetful);
"""
MANIFEST = """format_version: 1 abi_version: 1 name: "forgetful" kind: PASS library: "lib.so"
stages: UPDATE after: "optimizer" keys { name: "stray" type: BOOL default: "false" }"""


@pytest.fixture(scope="module")
def forgetful(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forgetful")
    (folder / "manifest.textproto").write_text(MANIFEST)
    (folder / "pass.cc").write_text(FORGETFUL)
    command = [os.environ["COMPILER_PREFIX"] + "g++", "-std=c++17", "-shared", "-fPIC", "pass.cc"]
    subprocess.run([*command, f"-I{INSTALLATION}/include", "-o", "lib.so"], cwd=folder, check=True)
    return str(folder)


@pytest.fixture(scope="module")
def path():
    # Each half of the first bias has the shape of the last, which stays whole.
    return export_to_file(Classifier(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 3)), rows(4))


def step_and_save(rank, path, config, plugin_dirs, batch, folder):
    trainer = geartrain.Trainer(path, config=config, plugin_dirs=plugin_dirs)
    for _ in range(3):
        trainer.step(*batch[rank])
    trainer.save(folder)


CONFIG = {
    "enable_mpi": True,
    "optimizer": ADAMW,
    "accumulation_steps": 2,
    "fsdp_modules": ["net.0"],
}


def test_state_without_a_record_follows_the_weight_that_it_updates(path, forgetful, tmp_path):
    batch, saved = parts(rows(), 2), []
    for name, plugin_dirs in ("with", []), ("without", [forgetful]):
        on_ranks(2, step_and_save, path, CONFIG, plugin_dirs, batch, tmp_path / name)
        saved.append(load_file(tmp_path / name / "latest/training.safetensors"))
    assert saved[1]["exp_avg/net.0.weight"].shape == (6, 5)
    assert saved[1]["gradient/net.2.bias"].shape == (3,)
    weights = [name for name in saved[0] if "/net." in name]
    assert_same([saved[1][name] for name in weights], [saved[0][name] for name in weights])


def test_a_name_alone_says_nothing(path, forgetful, tmp_path):
    config = CONFIG | {"stray": True}
    done, _ = try_on_ranks(2, step_and_save, path, config, [forgetful], parts(rows(), 2), tmp_path)
    assert "the state 'stray/net.0.weight' may be a rank's piece" in done.stderr
