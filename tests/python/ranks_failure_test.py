"""A job never hangs: it says which rank is at fault, and leaves the last checkpoint whole."""

import json
import os
import signal
import subprocess
import sys
import time

import geartrain
import pytest
import safetensors.torch
import torch
from helpers import INSTALLATION, assert_same, config_file, export_to_file
from ranks import launch, on_ranks, parts, try_on_ranks
from torch.export import Dim
from training import ADAMW, language_model, tokens

CONFIG = {"enable_mpi": True, "optimizer": ADAMW, "max_grad_norm": 1.0}


@pytest.fixture(scope="module")
def path():
    return export_to_file(language_model(), tokens(), dynamic_shapes=({0: Dim("b", max=64)},) * 2)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    file = tmp_path_factory.mktemp("data") / "samples.safetensors"
    safetensors.torch.save_file(dict(zip(("x", "target"), tokens(60), strict=True)), file)
    return file


def test_ranks_that_differ_say_how():
    def load(rank, jobs):
        problems = []
        for paths, configs in jobs:
            try:
                geartrain.Trainer(paths[rank], config=configs[rank])
                problems.append("")
            except geartrain.Error as error:
                problems.append(str(error))
        return problems

    def export(change=None, batch=3, width=16):
        module = language_model(width=width)
        if change:
            with torch.no_grad():
                module.net[1][0].mlp[1].weight.view(-1)[change] += 1
        return export_to_file(module, tokens(batch))

    usual, same = export(), [CONFIG] * 2
    cases = {
        "": ([usual, export()], same),
        "configuration:\n  rank 0: max_grad_norm is 1": (
            [usual] * 2,
            [CONFIG, CONFIG | {"max_grad_norm": 2}],
        ),
        "weight is f32[23, 8]": ([usual, export(width=8)], same),
        "rank 1: net.1.0.mlp.1.weight is f32[64, 16], with values": (
            [usual, export(change=1)],
            same,
        ),
        "rank 1: its values of 'net.1.0.mlp.1.weight' differ": (
            [usual, export(change=300)],
            [CONFIG | {"fsdp_enabled": False}] * 2,
        ),
        "graphs:\n  rank 0: input": ([usual, export(batch=4)], same),
        "rank 1: absent.pt2": ([usual, "absent.pt2"], same),
    }
    for problems in on_ranks(2, load, list(cases.values())):
        for wanted, problem in zip(cases, problems, strict=True):
            assert wanted in problem and bool(wanted) == bool(problem)


def test_a_failure_on_one_rank_fails_all_and_changes_nothing(path, tmp_path):
    def misbehave(rank, path, config, batch, folder):
        trainer = geartrain.Trainer(path, config=config)
        x, target = batch[rank]
        before = trainer.state_dict()
        attempts = [
            lambda: trainer.step(x, target + 23 * (rank == 1)),
            lambda: trainer.step(x[:, :3] if rank == 2 else x, target),
            lambda: trainer.step(x, target) if rank else trainer.save(folder),
            lambda: trainer.set_learning_rate(0.1 * rank),
            lambda: trainer.save(folder / "elsewhere" if rank == 1 else folder),
            lambda: trainer.load(folder),
        ]
        problems = []
        for attempt in attempts:
            try:
                attempt()
            except geartrain.Error as error:
                problems.append(str(error))
        assert all((before[name] == now).all() for name, now in trainer.state_dict().items())
        return problems, trainer.step(x, target)

    batch = tokens(6)
    for problems, loss in on_ranks(3, misbehave, path, CONFIG, parts(batch, 3), tmp_path):
        assert problems[0].startswith("rank 1: ") and "out of range" in problems[0]
        assert problems[1].startswith("rank 2: ") and "'x'" in problems[1]
        assert "rank 0 is at saving of model 1, and rank 1 at a call" in problems[2]
        assert "must have the same learning rate" in problems[3]
        assert "rank 1: all ranks must see the checkpoint's folder" in problems[4]
        assert "there is no checkpoint" in problems[5]
        assert loss == pytest.approx(language_model()(*batch).item(), rel=1e-5)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("time.sleep(100)", "there is no sign of rank 2 after 2 s"),
        ("os.kill(os.getpid(), signal.SIGSTOP)", "there is no sign of rank 2 after 2 s"),
        ("sys.exit(0)", "rank 2 has ended, while others still need it"),
        ("1 / 0", "rank 2 exits with status 1"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "rank 2 died"),
    ],
)
def test_a_rank_that_drops_out_ends_the_job(path, fault, message):
    def drop_out(rank, path, config, batch, fault):
        trainer = geartrain.Trainer(path, config=config)
        trainer.step(*batch[rank])
        geartrain.set_mpi_config(
            mpi_timeout_seconds=2 if "sleep" in fault or "STOP" in fault else 100
        )
        if rank == 2:
            exec(fault)
        trainer.step(*batch[rank])

    done, results = try_on_ranks(3, drop_out, path, CONFIG, parts(tokens(6), 3), fault)
    assert done.returncode != 0 and not results
    assert message in done.stderr
    assert done.stderr.count(" died") == ("KILL" in fault)


def train_command(path, data, folder, *more, **config):
    chosen = "--config", config_file(CONFIG | config), "--checkpoint", folder
    return INSTALLATION / "bin/geartrain", "train", path, "--data", data, *chosen, *more


def losses_in(log):
    return [json.loads(line)["loss"] for line in log.read_text().splitlines()]


@pytest.mark.parametrize(
    ("before_import", "after_import", "message"),
    [
        ("pass", "raise OSError('no data')", "rank 1 exits with status 1, which ends the job"),
        ("raise OSError('no data')", "pass", "exited before it started MPI"),
        ("pass", "sys.exit(0)", "exited before it started MPI"),
    ],
)
def test_a_rank_that_goes_before_its_trainer_ends_the_job(
    path, before_import, after_import, message
):
    lines = [
        "import os, sys",
        f"if os.environ['PMI_RANK'] == '1': {before_import}",
        "import geartrain",
        f"if os.environ['PMI_RANK'] == '1': {after_import}",
        f"geartrain.Trainer({str(path)!r}, config={CONFIG})",
    ]
    done = launch(2, sys.executable, "-c", "\n".join(lines))
    assert done.returncode != 0 and message in done.stderr, done.stderr


def test_a_failure_that_no_rank_waits_for_ends_no_other(path):
    def work(rank, path):
        import subprocess

        child = subprocess.run([sys.executable, "-c", "import geartrain; 1 / 0"], close_fds=False)
        geartrain.Trainer(path)
        if rank == 1:
            sys.exit(3)
        time.sleep(2)
        return child.returncode

    done, results = try_on_ranks(2, work, path)
    assert (done.returncode, results) == (3, [1])


def test_a_run_resumes_under_any_layout(path, data, tmp_path):
    def run(name, count, steps, batch_size, **config):
        more = "--steps", steps, "--batch-size", batch_size, "--log", tmp_path / f"{name}.log"
        done = launch(
            count, *train_command(path, data, tmp_path / name, "--resume", *more, **config)
        )
        assert done.returncode == 0, done.stderr
        assert len(done.stdout.splitlines()) == 1

    run("alone", 1, 12, 12)
    run("moved", 3, 3, 4)
    run("moved", 2, 6, 6)
    run("moved", 4, 9, 6, tp_size=2)
    run("moved", 1, 12, 12, enable_mpi=False)
    assert losses_in(tmp_path / "moved.log") == pytest.approx(
        losses_in(tmp_path / "alone.log"), rel=1e-4
    )
    moved, alone = (
        safetensors.torch.load_file(tmp_path / name / "latest/model.safetensors")
        for name in ("moved", "alone")
    )
    assert_same(moved, alone, 5e-3)


def test_each_rank_writes_and_checks_its_stripe(tmp_path):
    def save(rank, path, config, folder):
        trainer = geartrain.Trainer(path, config=config)
        trainer.save(folder)
        trainer.load(folder)
        if rank == 0:
            with open(folder / "latest/training.safetensors", "r+b") as file:
                file.seek(-1, os.SEEK_END)
                file.write(b"x")
        try:
            trainer.load(folder)
        except geartrain.Error as error:
            return str(error)

    module = language_model(width=64)
    problems = on_ranks(3, save, export_to_file(module, tokens()), CONFIG, tmp_path)
    assert all("training.safetensors: it is damaged" in problem for problem in problems)
    saved = safetensors.torch.load_file(tmp_path / "latest/model.safetensors")
    assert_same(
        [saved[name] for name in module.state_dict()], list(module.state_dict().values()), 0
    )


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM])
def test_a_signal_to_one_rank_leaves_a_whole_checkpoint(path, data, tmp_path, sent):
    more = "--steps", 10**6, "--save-every", 1, "--batch-size", 2, "--log", tmp_path / "log"
    record = f'echo $$ >{tmp_path}/$PMI_RANK; exec "$@"'
    command = [
        "mpiexec",
        "-n",
        2,
        "sh",
        "-c",
        record,
        "sh",
        *train_command(path, data, tmp_path / "run", *more),
    ]
    with subprocess.Popen(
        map(str, command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as job:
        # A step is logged ahead of its save, while the save before may still be in the background.
        while not (tmp_path / "log").exists() or (tmp_path / "log").read_text().count("\n") < 6:
            assert job.poll() is None, job.stdout.read()
            time.sleep(0.05)
        os.kill(int((tmp_path / "1").read_text()), sent)
        output = job.communicate(timeout=100)[0]
    assert job.returncode != 0
    assert ("rank 1 died" if sent == signal.SIGKILL else "--resume goes on") in output
    trainer = geartrain.Trainer(path, config=CONFIG | {"enable_mpi": False})
    assert trainer.load(tmp_path / "run")["batches"] == trainer.updates >= 4


def test_settings_are_checked():
    assert geartrain.get_mpi_config("enable_mpi") is False
    for settings, message in [
        ({"enable_mpj": True}, "no MPI setting 'enable_mpj'.*enable_mpi"),
        ({"enable_mpi": 1}, "must be true or false"),
        ({"enable_mpi": object()}, "cannot be a object"),
        ({"mpi_timeout_seconds": True}, "must be a number"),
        ({"mpi_timeout_seconds": 0}, "must be above 0"),
    ]:
        with pytest.raises(geartrain.Error, match=message):
            geartrain.set_mpi_config(**settings)
    with pytest.raises(geartrain.Error, match="no MPI setting"):
        geartrain.get_mpi_config("other")
    assert geartrain.sum_over_ranks([1, 2.5]) == [1, 2.5]


def test_the_process_setting_governs_models(path):
    def join(rank, path):
        geartrain.Trainer(path)
        geartrain.set_mpi_config(enable_mpi=True)
        sent = geartrain.Trainer(path).memory()["bytes_sent"]
        assert "bytes_sent" not in geartrain.Trainer(path, config={"enable_mpi": False}).memory()
        geartrain.log.warning("once %d", 7)
        geartrain.log.error("everywhere")
        try:
            geartrain.set_mpi_config(enable_mpi=False)
        except geartrain.Error as error:
            return (
                sent,
                str(error),
                tuple(geartrain.placement()),
                geartrain.sum_over_ranks([rank + 1]),
            )

    environment = {**os.environ, "GEARTRAIN_LOG": "info"}
    done, results = try_on_ranks(2, join, path, env=environment)
    for rank, (sent, problem, placement, total) in enumerate(results):
        assert sent > 0 and "once MPI has started" in problem
        assert placement == (rank, 2, rank, 2) and total == [3]
        assert done.stderr.count(f"[geartrain error rank {rank} ") == 1
    assert len(results) == 2
    assert done.stderr.count("2 ranks were launched, but enable_mpi is off") == 1
    assert done.stderr.count("] once 7") == done.stderr.count("main.py:10] once 7") == 1
    assert f"kernels, threads: {max(1, len(os.sched_getaffinity(0)) // 2)}" in done.stderr


@pytest.mark.parametrize("level", [0, 3])
def test_the_program_may_start_mpi_itself(path, level):
    def host(rank, path, config, batch, level):
        import ctypes
        import shutil

        mpi = ctypes.CDLL(os.path.dirname(shutil.which("mpiexec")) + "/../lib/libmpi.so.12")
        mpi.MPI_Init_thread(None, None, level, ctypes.byref(ctypes.c_int()))
        loss = geartrain.Trainer(path, config=config).step(*batch[rank])
        return loss, mpi.MPI_Finalize()

    batch = tokens(4)
    want = pytest.approx(language_model()(*batch).item(), rel=1e-5)
    assert on_ranks(2, host, path, CONFIG, parts(batch, 2), level) == [(want, 0)] * 2


@pytest.mark.parametrize(
    ("variables", "prints"),
    [
        ({}, True),
        ({"RANK": "0", "LOCAL_RANK": "1"}, True),
        ({"RANK": "x", "SLURM_PROCID": "3", "LOCAL_RANK": "0"}, False),
        ({"OMPI_COMM_WORLD_RANK": "1"}, False),
        ({"LOCAL_RANK": "1"}, False),
    ],
)
def test_the_rank_comes_from_the_launcher(variables, prints):
    command = [sys.executable, "-c", "import geartrain; geartrain.log.warning('here')"]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=True
    )
    assert ("<string>:1] here" in done.stderr) == prints
