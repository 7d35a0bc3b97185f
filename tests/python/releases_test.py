"""What earlier releases stored still opens, and what was written for them still runs."""

import os
import re
import subprocess

import geartrain
import numpy
import pytest
import surface
import torch
from helpers import EXAMPLES, INSTALLATION, RELEASES, assert_same, report

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_every_file_names_one_version():
    for name in (
        "lib/pkgconfig/geartrain.pc",
        "lib/cmake/geartrain/geartrain-config-version.cmake",
    ):
        found = re.findall(r"\d+\.\d+\.\d+", (INSTALLATION / name).read_text())
        assert found == [geartrain.__version__]
    assert RELEASES[0].name == "0.1"


@each_release
def test_no_public_name_is_gone(release):
    stored = set((release / "names.txt").read_text().splitlines())
    assert {name.split()[0] for name in stored} == {"symbol", "command", "python", "key"}
    assert sorted(stored - surface.names()) == []


@each_release
def test_ir_text_and_configuration(release):
    model = geartrain.load(release / "model.ir", config=(release / "running.json").read_text())
    x = numpy.eye(3, dtype=numpy.float32)
    for calls in (1, 2):
        got = [result.flatten().tolist() for result in model(x)]
        assert got == [[1, 4, 2, 5, 3, -6], [calls], [1, 1, 0]]
    assert [gear["hits"] for gear in model.stats()["gears"]] == [2]


@each_release
def test_checkpoint(release):
    config = (release / "training.textproto").read_text()
    trainer = geartrain.Trainer(release / "checkpoint.ir", config=config)
    assert trainer.load(release / "checkpoint") == [1, "start"]
    trainer.step()
    weight = torch.nn.Parameter(torch.tensor([1.0, -2.0]))
    optimizer = torch.optim.Adam([weight], lr=0.5)
    for _ in range(3):
        weight.grad = 2 * weight.detach()
        optimizer.step()
    assert_same(trainer.state_dict()["w"], weight)


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)
def test_a_checkpoint_of_the_trained_weights_alone(release):
    config = {"optimizer": {"type": "sgd", "lr": 0.25}}
    trainer = geartrain.Trainer(release / "adapter.ir", config=config)
    trainer.load(release / "adapter")
    trainer.step()
    assert trainer.state_dict()["w"].tolist() == [0, -4]


def test_an_update_that_was_begun_without_counts_ends_as_a_plain_mean():
    config = {"optimizer": {"type": "sgd", "lr": 1}, "accumulation_steps": 2}
    trainer = geartrain.Trainer(RELEASES[0] / "accumulating.ir", config=config)
    one, both = numpy.float32([1, 0]), numpy.float32([1, 1])
    trainer.step(both)
    trainer.load(RELEASES[0] / "accumulating")
    trainer.step(both)
    assert trainer.state_dict()["w"].tolist() == [1 - 1.75, -2 - 0.75]
    trainer.step(one), trainer.step(both)
    assert_same(trainer.state_dict()["w"], torch.tensor([-0.75 - 2 / 3 - 1, -2.75 - 1 / 3 - 0.5]))


@each_release
def test_memory_profile(release):
    (plan,) = report("memory", release / "memory_usage_0.pb")["plans"]
    assert f"{len(plan['steps'])} {plan['peak']['bytes']}\n" == (release / "peak.txt").read_text()


@pytest.mark.parametrize(
    ("source", "headers"),
    [(EXAMPLES / "server", INSTALLATION), *((release, release) for release in RELEASES)],
)
def test_the_server_example(source, headers, tmp_path):
    library, server = INSTALLATION / "lib", tmp_path / "server"
    command = [os.environ["COMPILER_PREFIX"] + "g++", "-std=c++17", "-pthread", "-o", server]
    command += [source / "server.cc", f"-I{headers}/include", f"-L{library}", "-lgeartrain"]
    subprocess.run([*command, f"-Wl,-rpath,{library}"], check=True)
    images, digits = numpy.load(EXAMPLES / "digits.npy"), "31415926"
    requests = [" ".join(map(str, images[:rows].flatten())) for rows in [*range(1, 9)] * 5]
    answers = subprocess.check_output(
        [server, EXAMPLES / "digits.pt2", "4", "1", "20", "20"],
        input="\n".join([*requests, "1 2 3"]),
        text=True,
    )
    want = [f"{i + 1}: {' '.join(digits[: i % 8 + 1])}" for i in range(40)]
    assert sorted(answers.splitlines()) == sorted([*want, "41: error: these are no whole rows"])
