"""How the libraries are found, what is said of missing ones, and when `auto` takes a GPU."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import double
import geartrain
import pytest
import torch
from helpers import INSTALLATION, config_file, export_to_file, ir_file, report, run_command
from ranks import on_ranks
from torch import nn
from training import ADAMW, Classifier, rows

DOUBLING = "%x = input : f32[5] %y = add(%x, %x) output(%y)"
DOUBLE = double.FOLDER / "libcuda.so.1"
TOOLKIT = Path(os.environ["CUDA_HOME"], "lib64")
WHEELS = {
    13: ["cu13/lib/libnvrtc.so.13", "cu13/lib/libcublasLt.so.13"],
    12: ["cuda_nvrtc/lib/libnvrtc.so.12", "cublas/lib/libcublasLt.so.12"],
}
PLUGIN = "geartrain/lib/geartrain/plugins/cuda"


def link(target, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def install(site):
    """A package in another folder. Only what finds its way from its own place is copied."""

    def place(source, target):
        near = "geartrain" in Path(source).name and "geartrain/deps" not in str(source)
        (shutil.copy if near else os.symlink)(source, target)

    shutil.copytree(INSTALLATION, site / "geartrain", copy_function=place)
    return site / "geartrain"


def python(code, env, *arguments):
    command = [sys.executable, "-c", f"import geartrain, numpy, os, sys\n{code}"]
    done = subprocess.run([*command, *map(str, arguments)], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def with_wheels(site, release=13):
    """The environment of a machine that has the driver, and the double as its wheels."""
    link(DOUBLE, site / "driver/libcuda.so.1")
    for name in [*WHEELS[release], "cudnn/lib/libcudnn.so.9", "nccl/lib/libnccl.so.2"]:
        link(DOUBLE, site / "nvidia" / name)
    return {**os.environ, "GEARTRAIN_CUDA_PATH": str(site / "driver")}


def without(library, folder):
    """An environment in which that library does not load."""
    (folder / library).write_text("damaged")
    return {**os.environ, "GEARTRAIN_CUDA_PATH": f"{folder}:{double.FOLDER}"}


# The system's real libraries could not work with the double, so these show the order too.
@pytest.mark.parametrize("release", WHEELS)
def test_python_finds_the_wheels_of_its_interpreter(tmp_path, release):
    env = with_wheels(tmp_path, release)
    env["PYTHONPATH"] += f":{tmp_path}"
    code = "print(geartrain.load(sys.argv[1], device='cuda')(numpy.ones((2, 2), 'f')).sum())"
    path = ir_file("%x = input : f32[2, 2] %y = matmul(%x, %x) %z = abs(%y) output(%z)")
    assert python(code, env, path).stdout == "8.0\n"


def test_the_command_finds_the_wheels_beside_its_package(tmp_path):
    arguments = "run", ir_file(DOUBLING), "--random-inputs", "--verify", "--device", "cuda"
    run_command(*arguments, env=with_wheels(tmp_path), installation=install(tmp_path))


def test_the_real_nvrtc_finds_its_builtins_where_the_loader_does_not_look(tmp_path):
    for file in TOOLKIT.glob("libnvrtc*.so.*"):
        link(file, tmp_path / file.name)
    env = {**os.environ, "GEARTRAIN_CUDA_PATH": str(tmp_path), "GEARTRAIN_CACHE": str(tmp_path)}
    env.pop("LD_LIBRARY_PATH", None)
    program = INSTALLATION / "bin/geartrain"
    loader = re.search(rb"/[\w/]*/ld-linux[\w.-]*", program.read_bytes())[0].decode()
    config = config_file({"plugin_options": {"cuda": {"compile_for": [90]}}})
    arguments = "memory", ir_file(DOUBLING), "--device", "cuda", "--config", config
    command = [loader, "--inhibit-cache", program, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (kernel,) = (tmp_path / "cuda-kernels").iterdir()
    assert b"\x7fELF" in kernel.read_bytes()


@pytest.mark.parametrize(
    "version, reason",
    [(11040, r"CUDA 11\.4, and geartrain needs CUDA 12"), (12080, r"12\.8, and .*nvrtc.* CUDA 13")],
)
def test_an_old_driver_is_named(version, reason):
    found = report("devices", env=double.environment(DRIVER_VERSION=version))
    assert re.search(f"driver is too old.*{reason}", json.dumps(found["unavailable"]))


def test_a_driver_for_cuda_12_gets_the_libraries_of_cuda_12(tmp_path):
    with_wheels(tmp_path, 12)
    env = {
        **double.environment(DRIVER_VERSION=12080),
        "GEARTRAIN_NVIDIA_WHEELS": f"{tmp_path}/nvidia",
    }
    assert report("devices", env=env)["devices"][0]["name"] == "cuda"


def test_a_missing_library_is_named(tmp_path):
    found = report("devices", env=without("libcublasLt.so.13", tmp_path))
    assert "libcublasLt.so.13 does not load" in json.dumps(found["unavailable"])


def test_a_gpu_that_nvrtc_does_not_know_is_named_and_gets_ptx():
    env = double.environment(ARCHITECTURE=130)
    description = report("devices", env=env)["devices"][0]["description"]
    assert re.search("sm_130.*NVRTC does not know it.*PTX of sm_121", description)
    run_command(
        "run", ir_file(DOUBLING), "--random-inputs", "--verify", "--device", "cuda", env=env
    )


def test_a_named_gpu_without_cudnn_computes_convolutions_and_warns(tmp_path):
    path = export_to_file(nn.Conv2d(2, 3, 3), (torch.ones(1, 2, 5, 5),))
    arguments = "run", path, "--random-inputs", "--verify", "--device", "cuda"
    done = run_command(*arguments, env=without("libcudnn.so.9", tmp_path))
    assert re.search("slower kernel.*libcudnn.so.9", done.stderr)


AUTO = "print(geartrain.load(sys.argv[1]).stats()['device'])"
STARTED = f"geartrain.device_count('cuda'); {AUTO}"


def test_auto_leaves_cuda_to_forked_workers():
    code = f"""{AUTO}
sys.stdout.flush()
if os.fork() == 0:
    print(geartrain.load(sys.argv[1], device='cuda')(numpy.ones(5, 'f')).sum(), flush=True)
    os._exit(0)
os.wait()"""
    done = python(code, os.environ, ir_file(DOUBLING))
    assert done.stdout.split() == ["cpu", "10.0"] and 'pass device="cuda"' in done.stderr


def test_auto_takes_a_gpu_once_cuda_has_started_but_not_in_a_forked_child():
    code = f"""{STARTED}
sys.stdout.flush()
if os.fork() == 0:
    {AUTO}
    geartrain.load(sys.argv[1], device='cuda')
os.wait()"""
    done = python(code, os.environ, ir_file(DOUBLING))
    assert done.stdout.split() == ["cuda", "cpu"] and "spawn the child" in done.stderr


def test_the_command_takes_a_gpu_that_has_cudnn(tmp_path):
    for env, device in [(os.environ, "cuda"), (without("libcudnn.so.9", tmp_path), "cpu")]:
        assert report("bench", ir_file(DOUBLING), "--runs", 1, env=env)["device"] == device
        assert report("devices", env=env)["default"] == device


def test_auto_leaves_a_model_that_does_not_fit_on_the_cpu():
    path = export_to_file(nn.Linear(200, 200), (torch.ones(1, 200),))
    done = python(STARTED, double.environment(CAPACITY=100_000), path)
    assert done.stdout == "cpu\n" and "out of memory" in done.stderr


def device_of_trainer(rank, path, optimizer, device):
    geartrain.device_count("cuda")
    config = {"enable_mpi": True, "optimizer": optimizer}
    return geartrain.Trainer(path, device, config=config).stats()["device"]


@pytest.mark.parametrize("device, used", [("auto", ["cpu", "cpu"]), ("cuda", ["cuda", "cuda:1"])])
def test_several_ranks_get_gpus_only_by_name(device, used):
    path = export_to_file(Classifier(nn.Linear(5, 3)), rows(4))
    env = double.environment(DEVICES=2)
    assert on_ranks(2, device_of_trainer, str(path), ADAMW, device, env=env) == used
