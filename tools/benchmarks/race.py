"""Times geartrain beside its peers on the same models: float32, two threads each, in turn.

    python tools/benchmarks/race.py [MODEL ...] [--only eager,geartrain] [--goal 1.0] [--floor 0.9]

Each contender has a process of its own, so no idle thread pool slows another, and must match
eager before it is timed. Speed is the fastest peer's median time over geartrain's: above 1 we
lead. Exits 1 if the geometric mean is under --goal or one model is under --floor, or if
a peer raced on no model at all.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import applications
import kinds
import torch
import zoo

THREADS, ROUNDS, ROUND_SECONDS = 2, 7, 0.4
MODELS = zoo.MODELS | zoo.FURTHER | kinds.MODELS | applications.MODELS
Run = Callable[[], Any]


def eager(model: Any, args: Any, folder: Path) -> Run:
    return lambda: model(*args)


def inductor(model: Any, args: Any, folder: Path) -> Run:
    compiled = torch.compile(model, options={"freezing": True, "cpp_wrapper": True})
    return lambda: compiled(*args)


def to_onnx(model: Any, args: Any, folder: Path) -> str:
    path = str(folder / "model.onnx")
    try:
        torch.onnx.export(model, args, path, dynamo=True, verbose=False)
    except Exception:  # A peer stays in the race when only one of the two exporters works.
        torch.onnx.export(model, args, path, dynamo=False, opset_version=20)
    return path


def onnxruntime(model: Any, args: Any, folder: Path) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = ort.InferenceSession(
        to_onnx(model, args, folder), options, providers=["CPUExecutionProvider"]
    )
    feed = {spec.name: arg.numpy() for spec, arg in zip(session.get_inputs(), args, strict=False)}
    return lambda: session.run(None, feed)[0]


def openvino(model: Any, args: Any, folder: Path) -> Run:
    import openvino as ov

    options = {
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = (
        ov.Core().compile_model(to_onnx(model, args, folder), "CPU", options).create_infer_request()
    )
    feed = [arg.numpy() for arg in args]
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


def geartrain(model: Any, args: Any, folder: Path) -> Run:
    import geartrain as gt

    torch.export.save(torch.export.export(model, args), folder / "model.pt2")
    loaded = gt.load(folder / "model.pt2", device="cpu", threads=THREADS)
    return lambda: loaded(*args)


CONTENDERS = {f.__name__: f for f in (eager, inductor, onnxruntime, openvino, geartrain)}


def serve(contender: str, name: str, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(THREADS)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        try:
            torch.manual_seed(0)
            model, args = MODELS[name]()
            want = model(*args)
            run = CONTENDERS[contender](model, args, Path(folder))
            # Within 0.2% of each value, or of the typical one.
            scale = max(float(want.abs().median()), 1e-2)
            torch.testing.assert_close(torch.as_tensor(run()), want, rtol=2e-3, atol=2e-3 * scale)
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {' '.join(str(error).split())[:160]}")
            return
        pipe.send("")
        while pipe.recv():
            run()
            times: list[float] = []
            while sum(times) < ROUND_SECONDS or len(times) < 3:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            pipe.send(statistics.median(times))


def race(name: str, contenders: list[str]) -> dict[str, float]:
    context = multiprocessing.get_context("spawn")
    pipes, ready, workers = {}, {}, []
    for contender in contenders:
        pipes[contender], far_end = context.Pipe()
        workers.append(context.Process(target=serve, args=(contender, name, far_end)))
        workers[-1].start()
        far_end.close()
    for contender, pipe in pipes.items():
        try:
            problem = pipe.recv()
        except EOFError:
            problem = "its process died"
        if problem:
            print(f"  {name}: {contender} is out: {problem}", flush=True)
        else:
            ready[contender] = pipe
    times: dict[str, list[float]] = {contender: [] for contender in ready}
    for _ in range(ROUNDS):
        for contender, pipe in ready.items():
            time.sleep(0.25)  # Lets the previous contender's threads stop spinning.
            pipe.send(True)
            times[contender].append(pipe.recv())
    for pipe in ready.values():
        pipe.send(False)
    for worker in workers:
        worker.join()
    return {contender: statistics.median(rounds) for contender, rounds in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=zoo.RACE)
    parser.add_argument("--only", default=",".join(CONTENDERS))
    parser.add_argument("--goal", type=float, default=1.0)
    parser.add_argument("--floor", type=float, default=0.0)
    options = parser.parse_args()
    # Peers allocate on every call; this spares them glibc's page faults.
    os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(2**32))
    speeds, absent = [], set(options.only.split(","))
    for name in options.models:
        times = race(name, options.only.split(","))
        absent -= times.keys()
        row = "  ".join(
            f"{contender} {seconds * 1e3:.3f} ms" for contender, seconds in times.items()
        )
        ours = times.pop("geartrain", None)
        speeds.append(min(times.values()) / ours if ours and times else 0.0)
        print(f"{name:18} {row}  speed {speeds[-1]:.2f}", flush=True)
    mean = statistics.geometric_mean(speeds) if all(speeds) else 0.0
    never = f"; never raced: {', '.join(sorted(absent))}" if absent else ""
    print(f"against the fastest peer: geometric mean {mean:.2f}, lowest {min(speeds):.2f}{never}")
    return int(bool(absent) or mean < options.goal or min(speeds) < options.floor)


if __name__ == "__main__":
    sys.exit(main())
