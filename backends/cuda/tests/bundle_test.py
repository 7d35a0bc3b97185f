"""The GPU bundle, on a machine whose only CUDA is a driver and wheels, all of them the double."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import double
import pytest
import torch
from helpers import export_to_file
from torch import nn

BUNDLE = Path("gpu_bundle").absolute()
# The first Python that takes the stable ABI's extension. It has no PyTorch.
PYTHON_3_12 = min(Path(os.environ["TOOLCHAIN"]).parent.glob("stable_python-*/bin/python3.12"))
WHEELS = {
    "libnvrtc.so.13": "cu13",
    "libcublasLt.so.13": "cu13",
    "libcudnn.so.9": "cudnn",
    "libnccl.so.2": "nccl",
}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Its environment. Files that do not load stand ahead of the system's CUDA."""
    root = tmp_path_factory.mktemp("machine")
    system = root / "lib64"
    system.mkdir()
    (system / "libcuda.so.1").symlink_to(double.FOLDER / "libcuda.so.1")
    for name, wheel in WHEELS.items():
        (system / name).write_text("not a library")
        folder = root / "site/nvidia" / wheel / "lib"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(double.FOLDER / name)
    env = {key: value for key, value in os.environ.items() if key != "GEARTRAIN_CUDA_PATH"}
    places = {"LD_LIBRARY_PATH": system, "CUDA_HOME": root, "PYTHONPATH": root / "site"}
    return env | {key: str(folder) for key, folder in places.items()}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return shutil.copytree(BUNDLE, tmp_path_factory.mktemp("copy") / "gpu_bundle")


def run(*command, exit_code=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done.stdout


class Loss(nn.Module):
    """It takes no input, for which that Python would need NumPy."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(8, 8, 1), nn.Linear(4, 2)).requires_grad_(False)
        self.image = nn.Parameter(torch.randn(1, 8, 4, 4))

    def forward(self):
        return self.layers(self.image).square().mean()


def test_the_extension_for_the_stable_abi_trains_on_the_device(machine, bundle):
    torch.manual_seed(0)
    module = Loss()
    code = """if True:
        import geartrain, importlib.metadata, sys
        config = {"optimizer": {"type": "sgd", "lr": 0.1}}
        loss = geartrain.Trainer(sys.argv[1], device="cuda", config=config).step()
        backends = importlib.metadata.entry_points(group="torch_dynamo_backends")
        print(geartrain._native.__file__, *backends.names, loss)"""
    path = export_to_file(module, ())
    env = machine | {"PYTHONPATH": f"{bundle}:{machine['PYTHONPATH']}"}
    extension, backend, loss = run(PYTHON_3_12, "-c", code, path, env=env).split()
    assert (Path(extension), backend) == (bundle / "geartrain/_native.abi3.so", "geartrain")
    assert float(loss) == pytest.approx(module().item(), rel=1e-5)


def test_the_selftest_finds_the_wheels(machine, bundle):
    command = PYTHON_3_12, bundle / "check_gpu.py", "--rehearse", "devices", "selftest/1"
    assert "FAILED selftest/1" in run(*command, env=machine | {"PYTHONPATH": ""}, exit_code=1)
    output = run(*command, env=machine)
    assert "Test double" in output and output.endswith("\n2 passed, 0 failed\n")


def test_the_checks_pass_in_a_rehearsal(machine, bundle, tmp_path):
    options = "--rehearse", "--limit", 3000, "--profile", tmp_path
    names = os.environ["REHEARSED"].split()
    output = run(sys.executable, bundle / "check_gpu.py", *names, *options, env=machine)
    assert "times as fast as compile" in output and output.endswith(" 0 failed\n")
    assert "llama_cache, compile\na call:" in (tmp_path / "kernels.txt").read_text()


@pytest.fixture
def schedule(monkeypatch, tmp_path):
    """Runs pieces of Python as jobs, and gives the names of those that failed."""
    monkeypatch.syspath_prepend(BUNDLE)
    monkeypatch.setenv("PYTHONPATH", str(BUNDLE))
    monkeypatch.chdir(tmp_path)
    from jobs import Job, Schedule

    def run_jobs(width, seconds, **codes):
        start = [sys.executable, "-uc"]
        jobs = [Job(n, [*start, f"import jobs, os, time\n{code}"], 0) for n, code in codes.items()]
        return Schedule(jobs, width, seconds, tmp_path).run()

    return run_jobs


def test_results_come_as_jobs_end_and_with_what_a_late_one_printed(schedule, capsys):
    hanging, start = "print('so far'); time.sleep(600)", time.monotonic()
    failed = schedule(2, 5, slow=hanging, wrong="exit(3)", quick="", other=hanging, last="")
    assert failed == ["wrong", "slow", "other", "last"] and time.monotonic() - start < 30
    output = capsys.readouterr().out
    marks = ["FAILED wrong: exit code 3", "passed quick", "FAILED slow: out of time", "so far"]
    assert sorted(marks, key=output.index) == marks and "never started: last" in output


def test_the_others_are_paused_while_a_job_runs_alone(schedule):
    ticking = "while not os.path.exists('done'): print(file=open('ticks', 'a')); time.sleep(0.01)"
    racing = """if True:
        while not os.path.exists('ticks'): time.sleep(0.01)
        jobs.wait_until_alone()
        before = os.path.getsize('ticks')
        time.sleep(0.3)
        after = os.path.getsize('ticks')
        open('done', 'w')
        assert after == before"""
    assert schedule(2, 60, ticking=ticking, racing=racing) == []
