"""Times each operator beside eager PyTorch at about a million elements, and ranks them.

    python tools/benchmarks/operators.py [GLOB ...] [--dtypes float32,float64,int64] [--limit 2]

The two take turns on two threads, and each time is a median. A case is left out where eager lacks
its dtype. Exits 1 if one takes over --limit times as long as eager, or gives another result.
"""

import argparse
import fnmatch
import functools
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import geartrain
import torch
from operator_cases import CASES, INPUTS
from torch.utils._pytree import tree_leaves

THREADS, ROUNDS, ROUND_SECONDS = 2, 3, 0.006
# Eager's idle threads must not spin into our turn, nor its results fault their pages in anew.
ENVIRONMENT = {"KMP_BLOCKTIME": "1", "GOMP_SPINCOUNT": "100000"}
ENVIRONMENT |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32)}
PAUSE_SECONDS = 0.002


class Expression(torch.nn.Module):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.code = compile(text, "<case>", "eval")
        self.names = [name for name in self.code.co_names if name in INPUTS]

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        scope = dict(zip(self.names, inputs, strict=True), torch=torch, F=torch.nn.functional)
        return list(tree_leaves(eval(self.code, scope)))


class Timing(NamedTuple):
    ratio: float
    case: str
    ours: float
    eager: float
    remark: str


@functools.cache
def made(name: str, dtype: torch.dtype) -> torch.Tensor:
    torch.manual_seed(list(INPUTS).index(name))
    return INPUTS[name](dtype)


def one_round(run: Callable[[], Any]) -> float:
    time.sleep(PAUSE_SECONDS)
    times: list[float] = []
    while sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def agrees(got: torch.Tensor, want: torch.Tensor) -> bool:
    if not want.is_floating_point():
        return bool(got.equal(want))
    scale = float(want.nan_to_num(0, 0, 0).abs().mean())
    return bool(torch.isclose(got, want, rtol=1e-3, atol=1e-3 * scale, equal_nan=True).all())


def measure(name: str, dtype: torch.dtype) -> Timing | None:
    module = Expression(CASES[name])
    inputs = tuple(made(input_name, dtype) for input_name in module.names)
    try:
        want = module(*inputs)
    except (RuntimeError, ValueError, TypeError):
        return None
    # An integer that a function only converts shows nothing new.
    if not dtype.is_floating_point and want[0].is_floating_point():
        return None
    program = torch.export.export(module, inputs)
    program.example_inputs = None
    model = geartrain.load(program, device="cpu", threads=THREADS)
    remark = "" if agrees(torch.as_tensor(model(*inputs)[0]), want[0]) else "DIFFERS"
    runs = (lambda: model(*inputs), lambda: module(*inputs))
    rounds = [[one_round(run) for run in runs]]
    while len(rounds) < ROUNDS and sum(rounds[0]) < 0.1:
        rounds.append([one_round(run) for run in runs])
    ours, eager = map(statistics.median, zip(*rounds, strict=True))
    return Timing(ours / eager, f"{name} {str(dtype).removeprefix('torch.')}", ours, eager, remark)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", default=["*"])
    parser.add_argument("--dtypes", default="float32,float64,int64")
    parser.add_argument("--limit", type=float, default=2.0)
    options = parser.parse_args()
    if not ENVIRONMENT.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | ENVIRONMENT)
    warnings.simplefilter("ignore")
    torch.set_num_threads(THREADS)
    names = [name for name in CASES if any(fnmatch.fnmatch(name, glob) for glob in options.globs)]
    dtypes = [getattr(torch, name) for name in options.dtypes.split(",")]
    timings = [timing for name in names for dtype in dtypes if (timing := measure(name, dtype))]
    print(f"{'':40} geartrain      eager  ratio")
    for ratio, case, ours, eager, remark in sorted(timings, reverse=True):
        print(
            f"{case:40} {ours * 1e3:6.2f} ms {eager * 1e3:7.2f} ms {ratio:6.2f} {remark}".rstrip()
        )
    failed = [timing for timing in timings if timing.ratio > options.limit or timing.remark]
    mean = statistics.geometric_mean(timing.ratio for timing in timings)
    print(
        f"{len(failed)} of {len(timings)} are over the limit or differ; geometric mean {mean:.2f}"
    )
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
