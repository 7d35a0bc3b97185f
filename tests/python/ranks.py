"""Runs a function on real MPI ranks, which have NumPy and geartrain but no PyTorch."""

import inspect
import pickle
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import geartrain

PROGRAM = """
import os, pickle, signal, sys, time
import geartrain, numpy
rank = geartrain.placement().rank
{source}
arguments = pickle.load(open(sys.argv[1] + "/arguments", "rb"))
result = {name}(rank, *arguments)
with open(f"{{sys.argv[1]}}/{{rank}}", "wb") as file:
    pickle.dump(result, file)
"""


def launch(count, *command, **options):
    command = ["mpiexec", "-n", str(count), *map(str, command)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def try_on_ranks(count, function, *arguments, **options):
    """Calls function(rank, *arguments). Gives the finished job, and what each rank returned."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = textwrap.dedent(inspect.getsource(function))
        (folder / "main.py").write_text(PROGRAM.format(source=source, name=function.__name__))
        (folder / "arguments").write_bytes(pickle.dumps(arguments))
        done = launch(count, sys.executable, folder / "main.py", folder, **options)
        files = [folder / str(rank) for rank in range(count)]
        return done, [pickle.loads(file.read_bytes()) for file in files if file.exists()]


def on_ranks(count, function, *arguments, **options):
    done, results = try_on_ranks(count, function, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return results


def parts(batch, count, tp_size=1):
    """Each rank's part of a batch of torch tensors."""
    chunks = [tensor.chunk(count // tp_size) for tensor in batch]
    return [tuple(c[rank // tp_size].numpy().copy() for c in chunks) for rank in range(count)]


def train(rank, jobs, device="auto"):
    """Each job is a path, a configuration, and for each step the parts of a batch."""
    reports = []
    for path, config, steps in jobs:
        config = {"enable_mpi": True, "poison_memory": True, **config}
        trainer = geartrain.Trainer(path, device=device, config=config)
        call = trainer.step if "optimizer" in config else trainer.gradients
        results = [call(*step[rank]) for step in steps]
        reports.append({"results": results, "state": trainer.state_dict(), **trainer.memory()})
    return reports
