"""No command writes over what it reads, and `run` saves what a model writes to its inputs."""

import json
import os
import shutil
from pathlib import Path

import numpy
import pytest
import torch
from helpers import export_to_file, ir_file, report, run_command
from safetensors.numpy import load_file, save_file

MODEL = ir_file("""
%x = input {name = "x"} : f32[2]
%w = constant {name = "w", trainable = 1, data = [1, -2]} : f32[2]
%products = mul(%w, %x)
%loss = reduce(%products) {kind = "sum", axes = [0]}
output(%loss)
""")
TRAIN = "train model --data x.npy --config adam.json"
# Each has what it reads, and ends with an option that names an output.
COMMANDS = {
    "run model --inputs x.npy --weights weights --outputs": ["model", "x.npy", "weights"],
    "bench model --inputs x.npy --config config --runs 1 --trace": ["x.npy", "config", "weights"],
    "opt model --config config --output": ["model", "config", "weights"],
    "opt model --dot": ["model"],
    "memory model --config config --html": ["model", "config", "weights"],
    f"{TRAIN} --weights weights --checkpoint run --log": ["model", "x.npy", "adam.json", "weights"],
}


@pytest.fixture(autouse=True)
def among_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(MODEL, "model")
    numpy.save("x.npy", numpy.ones(2, "f"))
    save_file({"w": numpy.ones(2, "f")}, "weights")
    Path("config").write_text('weights: "weights"')
    Path("adam.json").write_text(json.dumps({"optimizer": {"type": "adam"}}))


def refusal(line, **options):
    def everything():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = everything()
    message = run_command(*line.split(), exit_code=1, **options).stderr
    assert everything() == before
    return message


@pytest.mark.parametrize("command", COMMANDS)
def test_no_output_is_an_input_by_any_name(command):
    for name in COMMANDS[command]:
        os.symlink(name, f"{name}.link")
        os.link(name, f"{name}.hard")
        for alias in (name, f"{name}.link", f"{name}.hard", f"run/../{name}", Path(name).resolve()):
            assert "would overwrite" in refusal(f"{command} {alias}")
    for _ in range(2):
        run_command(*command.split(), "fine")
        shutil.rmtree("run", ignore_errors=True)


def test_outputs_that_a_folder_implies():
    run_command("memory", "model", "--profile", "out")
    assert "would overwrite" in refusal("memory out/memory_usage_0.pb --profile out --html page")
    assert "is also" in refusal(f"{TRAIN} --checkpoint run --log run/latest")
    run_command(*TRAIN.split(), "--checkpoint", "run")
    resume = f"{TRAIN} --checkpoint run --resume --steps 2"
    assert "would overwrite" in refusal(f"{resume} --weights run/latest/model.safetensors")
    assert "is also" in refusal(f"{resume} --log run/latest/checkpoint.json")


def test_two_outputs_and_the_standard_streams():
    assert "is also" in refusal("opt model --dot new --output ./new")
    run_command("opt", "model", "--dot", "/dev/null", "--output", "/dev/null")
    with open("x.npy", "rb") as given:
        line = "run model --inputs /dev/stdin --outputs x.npy"
        assert "would overwrite" in refusal(line, stdin=given)
    with open("model", "a") as model:
        assert "would overwrite" in refusal("inspect model", stdout=model)


def test_a_configuration_from_a_pipe_is_read_once_and_counts():
    line, given = "run model --inputs x.npy --config /dev/stdin", 'weights: "weights"'
    assert "would overwrite" in refusal(f"{line} --outputs weights", input=given)
    run_command(*line.split(), "--outputs", "y.npy", input=given)
    assert numpy.load("y.npy") == 2


def test_run_saves_a_changed_input():
    class Accumulate(torch.nn.Module):
        def forward(self, cache, step):
            return cache.add_(step).sum()

    cache = numpy.arange(24, dtype="f").reshape(2, 3, 4)
    model = export_to_file(Accumulate(), (torch.zeros(2, 3, 4), torch.ones(4)))
    numpy.savez("in.npz", cache=numpy.asfortranarray(cache), step=numpy.ones(4, "f"))
    run, want = ("run", model, "--inputs", "in.npz"), {"output_0": 300, "cache": cache + 1}
    for name, load in (("out.npz", numpy.load), ("out", load_file)):
        run_command(*run, "--outputs", name)
        numpy.testing.assert_equal(dict(load(name)), want)
    run_command(*run, "--outputs", "out.npy")
    numpy.testing.assert_equal(
        [numpy.load("out.npy"), numpy.load("out.cache.npy")], [*want.values()]
    )
    (changed,) = report(*run)["changed_inputs"]
    assert (changed["name"], changed["values"]) == ("cache", list(range(1, 25)))

    shutil.copy("in.npz", "new.cache.npy")
    assert "would overwrite" in refusal(f"run {model} --inputs new.cache.npy --outputs new.npy")
