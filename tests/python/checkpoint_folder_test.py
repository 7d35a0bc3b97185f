"""What befalls a run's folder and log: copies, damage, other runs, signals and changing data."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import geartrain
import numpy
import pytest
import torch
from helpers import INSTALLATION, RELEASES, export_to_file, ir_file, run_command
from safetensors.numpy import load_file, save_file

CONFIG = {"optimizer": {"type": "adam", "lr": 0.01}}
MODEL = ir_file("""
%x = input {name = "x"} : f32[2]
%w = constant {name = "w", trainable = 1, data = [1, -2]} : f32[2]
%errors = sub(%w, %x)
%squares = mul(%errors, %errors)
%loss = reduce(%squares) {kind = "sum", axes = [0]}
output(%loss)
""")
TRAIN = "train", MODEL, "--data", "x.npy", "--config", "adam.json"
FILES = ["checkpoint.json", "model.safetensors", "training.safetensors"]
ENDLESS = 10**9


@pytest.fixture(autouse=True)
def in_a_folder_with_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numpy.save("x.npy", numpy.random.default_rng(0).random(4096, "f"))
    Path("adam.json").write_text(json.dumps(CONFIG))


def train(folder, steps, *more, **options):
    return run_command(*TRAIN, "--checkpoint", folder, "--steps", steps, *more, **options)


def trainer():
    return geartrain.Trainer(MODEL, config=CONFIG)


def logged():
    return [json.loads(line)["batch"] for line in Path("log").read_text().splitlines()]


def contents(folder):
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def saved_batches(folder):
    return trainer().load(folder)["batches"]


def wait_for_batches(process, count):
    log = Path("log")
    start = log.read_text().count("\n") if log.exists() else 0
    while not log.exists() or log.read_text().count("\n") < start + count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.001)


@contextlib.contextmanager
def running(*more, hangup=signal.SIG_DFL):
    words = INSTALLATION / "bin/geartrain", *TRAIN, "--checkpoint", "run", "--log", "log", *more
    with subprocess.Popen(
        [*map(str, words), "--steps", str(ENDLESS)],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, hangup),
    ) as process:
        try:
            wait_for_batches(process, 3)
            yield process
        finally:
            process.kill()


def as_version_1(folder):
    """Version 1 has a link to a hidden snapshot, and no checksum of its description."""
    path = Path(folder, "latest/checkpoint.json")
    description = json.loads(path.read_text()) | {"format_version": 1}
    del description["crc32c"]
    path.write_text(json.dumps(description, indent=2))
    Path(folder, "latest").rename(Path(folder, ".snapshot-aB3dE9"))
    Path(folder, "latest").symlink_to(".snapshot-aB3dE9")


def shell(line):
    return lambda: subprocess.run(line, shell=True, check=True)


def through_an_object_store():
    """It keeps only names and bytes."""
    for folder, _, names in os.walk("run"):
        for name in names:
            copy = Path("copy", os.path.relpath(folder, "run"), name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(folder, name), copy)
            os.utime(copy, (0, 0))


COPIES = {
    "plain": shell("cp -r run copy"),
    "following links": shell("cp -rL run copy"),
    "hard links": shell("cp -al run copy"),
    "skipping links": shell("cp -r run copy && find copy -type l -delete"),
    "a star that follows links": shell("mkdir copy && cp -rL run/* copy"),
    "an object store": through_an_object_store,
}
STAR = shell("mkdir copy && cp -r run/* copy")
LINK_AS_TEXT = shell("cp -r run copy && rm copy/latest && readlink run/latest >copy/latest")


@pytest.mark.parametrize(
    ("version", "copy"),
    [
        *(pytest.param(v, copy, id=f"{v}, {way}") for v in (1, 2) for way, copy in COPIES.items()),
        pytest.param(1, LINK_AS_TEXT, id="1, the link as text"),
        pytest.param(2, STAR, id="2, a star"),
    ],
)
def test_a_copy_resumes_and_saves_again(version, copy):
    train("straight", 30)
    train("run", 10)
    if version == 1:
        as_version_1("run")
    original = contents("run")
    copy()
    assert "--resume" in train("copy", 30, exit_code=1).stderr
    train("copy", 30, "--resume", "--log", "log", "--save-every", 7)
    assert logged() == list(range(11, 31))
    assert contents("copy") == contents("straight")
    assert os.listdir("copy") == ["latest"] and sorted(os.listdir("copy/latest")) == FILES
    assert contents("run") == original


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_a_copy_of_what_the_first_release_stored(copy):
    release = RELEASES[0]
    shutil.copytree(release / "checkpoint", "run/.snapshot-aB3dE9")
    Path("run/latest").symlink_to(".snapshot-aB3dE9")
    copy()
    config = (release / "training.textproto").read_text()
    want, got = (geartrain.Trainer(release / "checkpoint.ir", config=config) for _ in range(2))
    want.load(release / "checkpoint")
    assert got.load("copy") == [1, "start"]
    got.save("copy")
    got.load("copy")
    assert [got.step(), got.step(), got.updates] == [want.step(), want.step(), 4]


def test_a_copy_that_lacks_its_snapshot_is_no_fresh_start():
    train("run", 10)
    as_version_1("run")
    STAR()
    assert (
        "'.snapshot-aB3dE9', which is missing" in train("copy", 20, "--resume", exit_code=1).stderr
    )
    for name in FILES:
        train(name, 10)
        Path(name, "latest", name).unlink()
        before = contents(name)
        train(name, 20, "--resume", exit_code=1)
        assert contents(name) == before


def test_without_latest_the_furthest_whole_snapshot_goes_on():
    os.mkdir("run")
    for steps, name in ((5, "geartrain-save-zzzzzz"), (9, "geartrain-save-mmmmmm"), (12, "torn")):
        train(f"run{steps}", steps)
        os.rename(f"run{steps}/latest", f"run/{name}")
    os.rename("run/torn", "run/geartrain-save-aaaaaa")
    os.truncate("run/geartrain-save-aaaaaa/training.safetensors", 10)
    train("run", 9, "--resume")
    assert saved_batches("run/latest") == 9 and os.listdir("run") == ["latest"]


def test_a_save_keeps_a_snapshot_that_it_has_not_replaced():
    train("run", 10)
    as_version_1("run")
    os.unlink("run/latest")
    trainer().save("run")
    assert saved_batches("run/.snapshot-aB3dE9") == 10


@pytest.mark.parametrize("version", [1, 2])
def test_the_users_files_stay(version):
    train("run", 5)
    if version == 1:
        as_version_1("run")
    for name in ("best", ".snapshot-backup"):
        train(name, 2)
        shutil.copytree(f"{name}/latest", f"run/{name}")
    mine = ["notes.txt", "latest/tokenizer.json", "latest/plots/loss.svg", "model.safetensors"]
    for name in mine:
        Path("run", name).parent.mkdir(exist_ok=True)
        Path("run", name).write_text(name)
    train("run", 9, "--resume", "--save-every", 1)
    assert [Path("run", name).read_text() for name in mine] == mine
    assert [saved_batches(f"run/{name}") for name in ("best", ".snapshot-backup", "")] == [2, 2, 9]


def test_every_byte_of_the_description_counts():
    train("run", 5)
    path, loader = Path("run/latest/checkpoint.json"), trainer()
    text = path.read_bytes()
    for place in range(len(text)):
        for flip in (1, 3):
            path.write_bytes(text[:place] + bytes([text[place] ^ flip]) + text[place + 1 :])
            with pytest.raises(geartrain.Error, match=r"checkpoint\.json"):
                loader.load("run")


def test_a_run_that_could_not_save_takes_no_step():
    def refusal(folder, **options):
        before = contents(".")
        done = train(folder, ENDLESS, "--resume", "--log", "log", exit_code=1, **options)
        assert contents(".") == before
        return done.stderr

    train("run", 1)
    shutil.copytree("run/latest", "kept")
    assert "this is a snapshot" in refusal("kept")
    for name in ("file/latest", "folder/latest/model.safetensors"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text("mine")
        assert "'latest' is not a checkpoint" in refusal(name.partition("/")[0])
    assert "cannot write" in refusal("adam.json/run")
    small = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))}
    assert "a checkpoint takes" in refusal("new", **small)


def test_a_run_holds_its_folder_until_it_dies():
    with running("--save-every", 1) as process:
        assert (
            "another run holds" in train("run", 5, "--resume", "--log", "log", exit_code=1).stderr
        )
        with pytest.raises(geartrain.Error, match="another run holds"):
            trainer().save("run")
        for folder in ("run", "run/latest/") * 5:
            assert saved_batches(folder) > 0
        assert process.poll() is None
    train("run", saved_batches("run") + 1, "--resume", "--log", "log")
    assert logged() == list(range(1, saved_batches("run") + 1))


def test_a_trainer_holds_the_folder_that_it_claims():
    first, second = trainer(), trainer()
    assert not first.claim("run")
    first.save("./run")
    for attempt in (second.claim, second.save):
        with pytest.raises(geartrain.Error, match="run: another run holds"):
            attempt("run")
    assert "another run holds" in train("run", 5, exit_code=1).stderr
    assert first.claim("run")
    del first
    assert second.claim("run")


def test_a_forked_child_does_not_hold_its_parents_folder():
    lines = (
        "import geartrain, os, sys",
        f"trainer = geartrain.Trainer('{MODEL}', config={CONFIG})",
        "trainer.claim('run')",
        "if os.fork() == 0: print(flush=True), sys.stdin.read()",
        "os._exit(0)",
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", "\n".join(lines)], **pipes) as parent:
        assert parent.stdout.readline() == b"\n" and parent.wait() == 0
        assert not trainer().claim("run")


def test_the_log_has_each_batch_once():
    # Killed before the first save, and then between two.
    for every in (ENDLESS, 2):
        with running("--resume", "--save-every", every) as process:
            wait_for_batches(process, 5)
    with open("log", "a") as log:
        log.write('{"batch":1000000,"epoch":0,"loss":1}\na note\n{"batch":1000001,"ep')
    last = saved_batches("run") + 3
    train("run", last, "--resume", "--log", "log")
    lines = Path("log").read_text().splitlines()
    lines.remove("a note")
    assert [json.loads(line)["batch"] for line in lines] == list(range(1, last + 1))


def test_a_new_run_adds_to_the_log_of_another():
    train("one", 2, "--log", "log")
    os.mkdir("two")
    train("two", 3, "--log", "log", "--resume")
    assert logged() == [1, 2, 1, 2, 3]


@pytest.mark.parametrize("sent", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_that_comes_again_and_again_saves(sent):
    with running() as process:
        process.stderr.close()
        while process.poll() is None:
            process.send_signal(sent)
            time.sleep(0.0001)
    assert process.returncode == 1 and saved_batches("run") == logged()[-1]


def test_nohup_keeps_a_run_going():
    with running(hangup=signal.SIG_IGN) as process:
        process.send_signal(signal.SIGHUP)
        wait_for_batches(process, 100)


@pytest.mark.parametrize("mode", ["wb", "r+b"])
def test_data_that_changes_ends_the_run_with_a_true_checkpoint(mode):
    original = Path("x.npy").read_bytes()
    with running() as process:
        with open("x.npy", mode) as data:
            data.write(bytes(len(original) if mode == "r+b" else 0))
        assert "x.npy: the file changed while it was read" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    Path("x.npy").write_bytes(original)
    train("straight", logged()[-1])
    assert contents("run") == contents("straight")


def test_new_data_that_is_moved_into_place_does_not_end_the_run():
    with running() as process:
        numpy.save("new.npy", numpy.zeros(2, "f"))
        os.replace("new.npy", "x.npy")
        wait_for_batches(process, 100)


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def test_only_version_1_may_lack_the_counted_states():
    def resumed():
        used = geartrain.Trainer(model, config=config)
        used.step(*batch)
        used.load("run")
        used.save("again")
        return load_file("again/latest/training.safetensors")

    def store(states, version):
        save_file(states, "run/latest/training.safetensors")
        data, path = (
            Path("run/latest/training.safetensors").read_bytes(),
            Path("run/latest", FILES[0]),
        )
        description = json.loads(path.read_text()) | {"format_version": version}
        description["files"]["training.safetensors"] = {"bytes": len(data), "crc32c": crc32c(data)}
        description.pop("crc32c", None)
        text = json.dumps(description, indent=2)
        seal = f',\n  "crc32c": {crc32c(text[:-2].encode())}\n}}\n'
        path.write_text(text if version == 1 else text[:-2] + seal)

    class Loss(torch.nn.Linear):
        def forward(self, x, labels):
            return torch.nn.functional.cross_entropy(super().forward(x), labels)

    batch, config = (torch.ones(2, 2), torch.tensor([0, 1])), CONFIG | {"accumulation_steps": 3}
    model = export_to_file(Loss(2, 2), batch)
    geartrain.Trainer(model, config=config).save("run")
    whole = load_file("run/latest/training.safetensors")
    older = {name: whole[name] for name in whole if not name.startswith("training/counted")}
    assert len(older) < len(whole)
    store(older, 1)
    numpy.testing.assert_equal(resumed(), whole)
    store(older, 2)
    with pytest.raises(geartrain.Error, match="there is no 'training/counted"):
        resumed()
    del older["training/updates"]
    store(older, 1)
    with pytest.raises(geartrain.Error, match="there is no 'training/updates'"):
        resumed()
