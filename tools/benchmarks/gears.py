"""Measures gears on mixed traffic beside ONNX Runtime, and what their masks cost.

    python tools/benchmarks/gears.py [traffic] [masking] [--keep minilm.pt2]

Every answer under traffic must match ONNX Runtime's.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import geartrain
import numpy as np
import onnxruntime
import torch
import zoo

THREADS, REQUESTS, ROUNDS = 2, 1000, 10
GEARS = {
    "powers of two": ([1, 2, 4, 8, 16], [4, 8, 16, 32, 64, 128]),
    "8 x 8 gears": (list(range(2, 17, 2)), list(range(16, 129, 16))),
}
Run = Callable[[Any, Any], Any]


def export(model: torch.nn.Module, args: tuple[Any, ...], path: Path) -> Any:
    sizes = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("length", max=512)}
    program = torch.export.export(model, args, dynamic_shapes=((sizes, sizes),))
    torch.export.save(program, path)
    return program


def load_geared(path: Path, batches: list[int], lengths: list[int]) -> geartrain.Model:
    rules = [{"type": "BATCHSIZE", "gears": batches}, {"type": "SEQLEN", "gears": lengths}]
    config = {"shape_handling": rules, "compile_gears_ahead": True, "strict_gears": True}
    return geartrain.load(path, threads=THREADS, config=config)


def load_onnx(program: Any, path: Path) -> Run:
    torch.onnx.export(program, f=path, dynamo=True, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [spec.name for spec in session.get_inputs()]
    return lambda *args: session.run(None, dict(zip(names, args, strict=True)))[0]


def resident_mib() -> float:
    line = next(x for x in Path("/proc/self/status").read_text().splitlines() if "VmRSS" in x)
    return int(line.split()[1]) / 1024


def timed(run: Run, request: tuple[Any, Any], times: list[float]) -> Any:
    start = time.perf_counter()
    result = run(*request)
    times.append(time.perf_counter() - start)
    return result


def traffic(folder: Path, path: Path) -> None:
    program = export(*zoo.encoder("BertModel", 2, 16, **zoo.MINILM), path)
    geared = {name: load_geared(path, *gears) for name, gears in GEARS.items()}
    compiled = {name: model.stats()["plans_compiled"] for name, model in geared.items()}
    runs: dict[str, Run] = {"ONNX Runtime": load_onnx(program, folder / "model.onnx"), **geared}
    runs["no gears"] = geartrain.load(path, threads=THREADS)
    sizes = random.Random(0)
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        shapes = [(sizes.randint(1, 16), sizes.randint(4, 128)) for _ in range(REQUESTS // ROUNDS)]
        requests = [(zoo.tokens(*shape).numpy(), np.ones(shape, np.int64)) for shape in shapes]
        wanted: list[Any] = []
        for name, run in runs.items():
            time.sleep(0.25)  # Lets the previous contender's threads stop spinning.
            results = [timed(run, request, times[name])[:, -1].copy() for request in requests]
            wanted = wanted or results
            np.testing.assert_allclose(np.vstack(results), np.vstack(wanted), rtol=0, atol=1e-4)
    for name, seconds in times.items():
        print(
            f"{name:14} total {sum(seconds):.1f} s  p99 {np.percentile(seconds, 99) * 1e3:.0f} ms"
        )
    for name, model in geared.items():
        before = resident_mib()
        for request in requests:
            model(*request)
        later = model.stats()["plans_compiled"] - compiled[name]
        print(
            f"{name:14} {compiled[name]} plans at load, {later} later; resident memory grows by "
            f"{resident_mib() - before:.1f} MiB in {len(requests)} more calls"
        )


def masking(folder: Path) -> None:
    path = folder / "bert.pt2"
    export(*zoo.encoder("BertModel", 2, 128), path)
    request = (zoo.tokens(1, 128).numpy(), np.ones((1, 128), np.int64))
    models = (geartrain.load(path, threads=THREADS), load_geared(path, [1], [128]))
    ratios = []
    for _ in range(100):
        times: list[float] = []
        for model in models:
            timed(model, request, times)
        ratios.append(times[1] / times[0])
    print(f"BERT-base at its gear takes {statistics.median(ratios):.3f} of the exact plan's time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["traffic", "masking"])
    parser.add_argument("--keep", type=Path, help="where to save the exported MiniLM")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if "traffic" in options.parts:
            traffic(Path(name), options.keep or Path(name) / "minilm.pt2")
        if "masking" in options.parts:
            masking(Path(name))


if __name__ == "__main__":
    main()
