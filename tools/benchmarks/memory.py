"""Peak resident memory of geartrain, ONNX Runtime and eager PyTorch, in MiB.

    python tools/benchmarks/memory.py [MODEL ...]

Each is a fresh process that loads the model's file and calls it three times, on two threads. What
the process held after its imports is left out.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

MODELS = ["resnet50", "vit_base", "bert_base", "gpt2"]
Load = Callable[[Path], Callable[..., Any]]


def eager() -> Load:
    import timm  # noqa: F401
    import torch
    import transformers  # noqa: F401
    from transformers.models.bert import modeling_bert  # noqa: F401

    torch.set_num_threads(2)
    torch.set_grad_enabled(False)

    def load(folder: Path) -> Callable[..., Any]:
        model = torch.load(folder / "model.pt", weights_only=False)
        return lambda *args: model(*map(torch.from_numpy, args))

    return load


def onnxruntime() -> Load:
    import onnxruntime as ort

    def load(folder: Path) -> Callable[..., Any]:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 2
        session = ort.InferenceSession(folder / "model.onnx", options)
        names = [spec.name for spec in session.get_inputs()]
        return lambda *args: session.run(None, dict(zip(names, args, strict=False)))

    return load


def geartrain() -> Load:
    import geartrain as gt

    return lambda folder: gt.load(folder / "model.pt2", threads=2)


CONTENDERS = {f.__name__: f for f in (eager, onnxruntime, geartrain)}


def status_mib(key: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1024


def measure(contender: str, folder: Path) -> float:
    load = CONTENDERS[contender]()
    args = list(np.load(folder / "inputs.npz").values())
    before = status_mib("VmRSS")
    run = load(folder)
    for _ in range(3):
        run(*args)
    return status_mib("VmHWM") - before


def write_files(name: str, folder: Path) -> None:
    import race
    import torch
    import zoo

    model, args = zoo.MODELS[name]()
    np.savez(folder / "inputs.npz", *(arg.numpy() for arg in args))
    torch.save(model, folder / "model.pt")
    torch.export.save(torch.export.export(model, args), folder / "model.pt2")
    race.to_onnx(model, args, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(measure(options.measure[0], Path(options.measure[1])))
        return
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            write_files(name, Path(folder))
            command = [sys.executable, __file__, "--measure"]
            row = {c: float(subprocess.check_output([*command, c, folder])) for c in CONTENDERS}
            report = subprocess.check_output(
                ["geartrain", "memory", f"{folder}/model.pt2", "--json"]
            )
            row["planned"] = json.loads(report)["plans"][0]["total_bytes"] / 2**20
        print(f"{name:12}", *(f"{key} {mib:.0f} " for key, mib in row.items()), flush=True)


if __name__ == "__main__":
    main()
