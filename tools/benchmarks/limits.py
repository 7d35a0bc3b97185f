"""How near geartrain is to this machine's limits: ceilings, start-up and the use of two cores.

python tools/benchmarks/limits.py
"""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import geartrain
import torch
import zoo

COMMAND = Path(geartrain.__file__).parent / "bin/geartrain"
ROUNDS = 7


def export(name: str, folder: Path, dtype: torch.dtype = torch.float32, **options: Any) -> Path:
    module, args = zoo.MODELS[name]()
    path = folder / f"{name}-{str(dtype).removeprefix('torch.')}.pt2"
    torch.export.save(torch.export.export(module.to(dtype), args, **options), path)
    return path


def bench(path: Path, processes: int = 1) -> list[Any]:
    command = [str(COMMAND), "bench", str(path), "--threads=2", "--runs=20", "--json"]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(processes)]
    return [json.loads(job.communicate()[0]) for job in jobs]


def share_of_ceiling(path: Path) -> float:
    steps = bench(path)[0]["steps"]
    return float(1 - sum(s["lost_seconds"] for s in steps) / sum(s["seconds"] for s in steps))


def seconds_of(model: geartrain.Model, args: Any, calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        model(*args)
    return (time.perf_counter() - start) / calls


def ratio(slow: geartrain.Model, fast: geartrain.Model, args: Any) -> float:
    """The two take turns, so a busy host slows both."""
    pairs = [(seconds_of(slow, args, 3), seconds_of(fast, args, 3)) for _ in range(3 * ROUNDS)]
    return statistics.median(a / b for a, b in pairs)


def start_up(path: Path) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        subprocess.check_output([COMMAND, "run", path, "--random-inputs", "--threads=2"])
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def new_shape(folder: Path) -> float:
    """What the first call at a size takes longer than the second."""
    sizes = {0: torch.export.Dim("batch", max=16), 1: torch.export.Dim("length", max=512)}
    model = geartrain.load(export("minilm_b8", folder, dynamic_shapes=((sizes, sizes),)), threads=2)
    calls = [[torch.ones(2, length, dtype=torch.int64)] * 2 for length in range(9, 30)]
    return statistics.median(seconds_of(model, args) - seconds_of(model, args) for args in calls)


def two_processes(path: Path) -> float:
    """The calls a second of two processes with two threads each, over those of one."""

    def rate(count: int) -> float:
        return float(sum(1 / report["latency"]["mean"] for report in bench(path, count)))

    return statistics.median(rate(2) / rate(1) for _ in range(3))


def threads(path: Path) -> None:
    args = [torch.ones(1, 128, dtype=torch.int64)] * 2
    one, two, eight = (geartrain.load(path, threads=count) for count in (1, 2, 8))
    print(f"bert_base: two threads are {ratio(one, two, args):.2f} times as fast as one")
    print(f"bert_base: eight threads keep {ratio(two, eight, args):.0%} of the throughput")
    print(f"bert_base: two processes keep {two_processes(path):.0%} of the throughput")
    two(*args)
    start = time.process_time()
    time.sleep(2)
    print(f"idle for 2 s: {(time.process_time() - start) * 1e3:.1f} ms of CPU")


def streaming(wide: Path, narrow: Path) -> None:
    reports = [bench(wide)[0] for _ in range(ROUNDS)]
    rate = statistics.median(r["memory"]["weights_bytes"] / r["latency"]["p50"] for r in reports)
    bandwidth = statistics.median(r["ceilings"]["bytes_per_second"] for r in reports)
    print(
        f"smollm2_one_token: weights at {rate / 1e9:.1f} GB/s, {rate / bandwidth:.0%} of the most"
    )
    slow, fast = (geartrain.load(path, threads=2) for path in (wide, narrow))
    print(f"in bfloat16: {ratio(slow, fast, [zoo.tokens(1, 1)]):.2f} times as fast")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = {model: export(model, folder) for model in zoo.RACE}
        for model, path in paths.items():
            print(f"{model:18} {share_of_ceiling(path):.0%} of the ceiling,", end=" ")
            print(f"first result after {start_up(path):.2f} s", flush=True)
        streaming(paths["smollm2_one_token"], export("smollm2_one_token", folder, torch.bfloat16))
        threads(paths["bert_base"])
        print(f"a new shape of MiniLM: {new_shape(folder) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
