"""Checkpoints, and the command that trains."""

import json
import resource
import shutil
import signal
import subprocess
import time

import geartrain
import numpy
import pytest
import safetensors.torch
import torch
from helpers import INSTALLATION, assert_same, config_file, export_to_file, report, run_command
from training import ADAMW, assert_same_bits, language_model, mlp, rows, tokens

CONFIG = {
    "optimizer": ADAMW,
    "accumulation_steps": 2,
    "lr_schedule": {"type": "cosine", "warmup_steps": 2, "total_steps": 9},
}


@pytest.fixture(scope="module")
def model():
    return export_to_file(language_model(dropout=0.2), tokens())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "samples.safetensors"
    x, target = tokens(14)
    safetensors.torch.save_file({"x": x, "target": target}, path)
    return path


@pytest.fixture
def saved(model, tmp_path):
    trainer = geartrain.Trainer(model, config=CONFIG)
    for _ in range(3):
        trainer.step(*tokens())
    trainer.set_learning_rate(0.02)
    trainer.save(tmp_path / "run", {"epoch": 7})
    return trainer, tmp_path / "run"


def weights_in(folder):
    return safetensors.torch.load_file(folder / "latest/model.safetensors")


def test_resuming_gives_the_same_bits(model, saved):
    trainer, folder = saved
    resumed = geartrain.Trainer(model, config={**CONFIG, "seed": 5})
    assert resumed.load(folder) == {"epoch": 7}
    for _ in range(4):
        batch = tokens()
        assert resumed.step(*batch) == trainer.step(*batch)
    assert_same_bits(resumed.state_dict(), trainer.state_dict())


def test_the_weights_load_into_the_module_and_into_run(saved, tmp_path):
    trainer, folder = saved
    module, x = language_model().eval(), tokens()[0]
    untrained = export_to_file(module.net, (x,))
    module.load_state_dict(weights_in(folder))
    assert_same_bits(module.state_dict(), trainer.state_dict())

    numpy.save(tmp_path / "x.npy", x.numpy())
    command = "run", untrained, "--inputs", tmp_path / "x.npy", "--outputs", tmp_path / "y.npy"
    command += "--weights", folder / "latest/model.safetensors"
    run_command(*command, "--weights-prefix", "net.", "--verify")
    assert_same(numpy.load(tmp_path / "y.npy"), module.net(x))
    assert "there is no '0.weight'; did you mean" in run_command(*command, exit_code=1).stderr


def damage(name, change):
    def apply(folder):
        path = folder / "latest" / name
        path.write_bytes(change(path.read_bytes()))

    return apply


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (damage("model.safetensors", lambda b: b[:-1]), "model.safetensors: it is damaged"),
        (damage("training.safetensors", lambda b: b[:-4] + b"oops"), "training.safetensors: it is"),
        (damage("checkpoint.json", lambda b: b[:20]), "not JSON"),
        (damage("checkpoint.json", lambda b: b"[" * 100_000), "not JSON"),
        (damage("checkpoint.json", lambda b: b"[]"), "does not describe"),
        (damage("checkpoint.json", lambda b: b.replace(b'n": 2', b'n": 3')), "format_version is 3"),
        (lambda folder: shutil.rmtree(folder / "latest"), "no checkpoint"),
        (shutil.rmtree, "cannot open"),
    ],
)
def test_a_damaged_checkpoint_is_refused_and_changes_nothing(model, saved, spoil, message):
    spoil(saved[1])
    trainer = geartrain.Trainer(model, config=CONFIG)
    before = trainer.state_dict()
    with pytest.raises(geartrain.Error, match=message):
        trainer.load(saved[1])
    assert_same_bits(trainer.state_dict(), before)


def test_a_checkpoint_of_another_job_is_refused(model, saved):
    with pytest.raises(geartrain.Error, match="another kind of training"):
        geartrain.Trainer(model, config={"optimizer": {"type": "sgd"}}).load(saved[1])
    with pytest.raises(geartrain.Error, match="another model's"):
        geartrain.Trainer(export_to_file(mlp(), rows()), config=CONFIG).load(saved[1])


def test_a_write_that_fails_leaves_the_last_checkpoint(saved):
    trainer, folder = saved
    (folder / "notes.txt").write_text("mine")
    entries, before = sorted(folder.iterdir()), weights_in(folder)
    trainer.step(*tokens())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    room = (folder / "latest/model.safetensors").stat().st_size + 100
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(geartrain.Error, match="run: cannot write"):
            trainer.save(folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(folder.iterdir()) == entries
    trainer.load(folder)
    assert_same_bits(trainer.state_dict(), before)
    trainer.save(folder)
    assert len(list(folder.iterdir())) == len(entries)


def arguments(model, data, folder, *more):
    config = config_file(CONFIG)
    return "train", model, "--data", data, "--config", config, "--checkpoint", folder, *more


def log_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def start(*words):
    command = [INSTALLATION / "bin/geartrain", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_lines(process, log, count):
    while not log.exists() or log.read_text().count("\n") < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)


def test_the_command_trains_as_the_trainer_does(model, data, tmp_path):
    more = "--epochs", 2, "--no-shuffle", "--log", tmp_path / "log"
    assert report(*arguments(model, data, tmp_path / "run", *more))["updates"] == 4
    trainer, samples = geartrain.Trainer(model, config=CONFIG), safetensors.torch.load_file(data)
    losses = [
        trainer.step(samples["x"][i : i + 3], samples["target"][i : i + 3])
        for i in [0, 3, 6, 9] * 2
    ]
    assert [line["loss"] for line in log_of(tmp_path / "log")] == losses
    assert_same_bits(weights_in(tmp_path / "run"), trainer.state_dict())


def test_samples_are_shuffled_by_seed_in_any_format(tmp_path):
    class Marks(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).sum() * 0 + (x[:, 0] + 0.5 * x[:, 1]).sum()

    path = export_to_file(Marks(2, 1), (torch.ones(1, 2),))
    samples = numpy.stack([numpy.arange(20), numpy.ones(20)], 1).astype("f4")

    def order(seed, array, name):
        numpy.save(tmp_path / "x.npy", array)
        more = "--seed", seed, "--epochs", 2, "--log", tmp_path / f"{name}.log"
        run_command(*arguments(path, tmp_path / "x.npy", tmp_path / name, *more))
        return [line["loss"] - 0.5 for line in log_of(tmp_path / f"{name}.log")]

    first = order(1, samples, "plain")
    assert sorted(first[:20]) == sorted(first[20:]) == list(range(20)) != first[:20] != first[20:]
    assert order(1, numpy.asfortranarray(samples.astype(">f4")), "foreign") == first
    assert order(2, samples, "other") != first


def test_kills_and_ctrl_c_lose_nothing(model, data, tmp_path):
    log, folder = tmp_path / "log", tmp_path / "run"
    more = "--steps", 10**6, "--resume", "--log", log
    for round in range(12):
        # Saving takes most of the time, so most kills land in it.
        process = start(*arguments(model, data, folder, *more, "--save-every", 1))
        wait_for_lines(process, log, log.read_text().count("\n") + 2 if round else 2)
        time.sleep(0.0004 * round)
        process.kill()
        process.communicate()
    process = start(*arguments(model, data, folder, *more))
    wait_for_lines(process, log, log.read_text().count("\n") + 3)
    process.send_signal(signal.SIGINT)
    assert "interrupted after" in process.communicate()[1] and process.returncode == 1
    assert list(folder.iterdir()) == [folder / "latest"]
    assert [line["batch"] for line in log_of(log)] == list(range(1, len(log_of(log)) + 1))

    run_command(*arguments(model, data, tmp_path / "straight", "--steps", log_of(log)[-1]["batch"]))
    for name in ("model.safetensors", "training.safetensors", "checkpoint.json"):
        resumed, straight = (run / "latest" / name for run in (folder, tmp_path / "straight"))
        assert resumed.read_bytes() == straight.read_bytes()


def test_the_command_names_what_is_wrong(model, data, tmp_path):
    def error(*more, samples=data):
        return run_command(*arguments(model, samples, tmp_path / "run", *more), exit_code=1).stderr

    bare = "train", model, "--data", data, "--checkpoint", tmp_path / "run"
    assert "needs an optimizer: give --config" in run_command(*bare, exit_code=1).stderr
    assert not (tmp_path / "run").exists()
    assert "14 samples make no batch of 15" in error("--batch-size", 15)
    assert "batch 1: " in error("--batch-size", 2)
    numpy.savez(tmp_path / "short.npz", x=numpy.ones((5, 7), "i8"), target=numpy.ones((4, 7), "i8"))
    assert "'x' has 5 samples, but 'target' has 4" in error(samples=tmp_path / "short.npz")
    assert "samples/s" in run_command(*arguments(model, data, tmp_path / "run")).stderr
    assert "--resume" in error()
    assert "its place in the data" in error("--resume", "--seed", 3)


def test_other_commands_look_at_the_step(model):
    chosen = model, "--train", "--config", config_file(CONFIG)
    assert report("check", *chosen)["unsupported"] == []
    kernels = {kernel["kernel"] for kernel in report("bench", *chosen, "--runs", 1)["kernels"]}
    assert {"attention_gradient", "scatter", "sum"} <= kernels
    assert "attention_gradient" in run_command("opt", model, "--train").stdout
