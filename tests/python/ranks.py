"""Runs a function on real MPI ranks, which have NumPy and geartrain but no PyTorch."""

import inspect
import os
import pickle
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import geartrain
import numpy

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


def launch(count, *command, open_mpi=False, **options):
    launcher = ["mpiexec"]
    if open_mpi:
        folder = os.environ["OPEN_MPI_PREFIX"] + "/bin"
        launcher = [f"{folder}/mpiexec", "--allow-run-as-root", "--oversubscribe"]
        path = f"{folder}:{os.environ['PATH']}"
        options["env"] = {"HOME": tempfile.gettempdir(), **os.environ, "PATH": path}
    command = [*launcher, "-n", str(count), *map(str, command)]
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


def train_on_whole_batches(rank, jobs):
    """As `train`, but each rank takes its own part of each batch."""
    reports = []
    for path, config, batches in jobs:
        config = {"enable_mpi": True, "poison_memory": True, **config}
        trainer = geartrain.Trainer(path, threads=1, config=config)
        losses, norms = [], []
        for batch in batches:
            own = (numpy.split(x, trainer.data_ranks)[trainer.data_rank] for x in batch)
            losses.append(trainer.step(*own))
            norms.append(trainer.last_step.gradient_norm)
        state = trainer.state_dict()
        reports.append({"results": losses, "norms": norms, "state": state, **trainer.memory()})
    return reports


def as_arrays(batches):
    return [tuple(x.numpy() for x in batch) for batch in batches]
