"""A job of several ranks holds its folder, and saves when a file fails one rank."""

import json
import subprocess
import time

import geartrain
import numpy
import torch
from helpers import INSTALLATION, config_file, export_to_file, run_command

CONFIG = {"optimizer": {"type": "sgd", "lr": 0.01}}


class Loss(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).square().mean()


def test_data_that_changes_on_one_rank_saves_the_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, log = export_to_file(Loss(2, 1), (torch.ones(2, 2),)), tmp_path / "log"
    for rank in range(2):
        numpy.save(f"{rank}.npy", numpy.ones((4096, 2), "f"))
    train = "train", model, "--checkpoint", "run", "--steps", 10**9, "--log", log
    command = ["mpiexec", "-n", 2, "sh", "-c", 'exec "$@" --data $PMI_RANK.npy', "sh"]
    command += [INSTALLATION / "bin/geartrain", *train]
    command += ["--config", config_file(CONFIG | {"enable_mpi": True})]
    with subprocess.Popen(map(str, command), stderr=subprocess.PIPE, text=True) as job:
        try:
            while not log.exists() or log.read_text().count("\n") < 3:
                assert job.poll() is None, job.stderr.read()
                time.sleep(0.01)
            second = run_command(
                *train, "--data", "0.npy", "--config", config_file(CONFIG), exit_code=1
            )
            assert "another run holds" in second.stderr
            (tmp_path / "1.npy").write_bytes(b"")
            assert "1.npy: the file changed while it was read" in job.communicate(timeout=100)[1]
        finally:
            job.terminate()
    last = json.loads(log.read_text().splitlines()[-1])["batch"]
    assert geartrain.Trainer(model, config=CONFIG).load("run")["batches"] == last
