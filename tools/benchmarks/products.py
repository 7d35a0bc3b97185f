"""Times large products in each type beside oneDNN's, as shares of this machine's ceilings.

    python tools/benchmarks/products.py [ROWSxDEPTHxCOLUMNS ...] [--threads 2] [--goal 0.85]

geartrain is timed through its Python package, from float32 to float32, so its times include the
rounding of the rows. oneDNN is called through PyTorch, with packed weights and rounded rows, and
says which kernel it ran. PyTorch reaches no int4 kernel of oneDNN's. The error is the distance from
the float32 product over that product's size. GEARTRAIN_CPU_ISA and ONEDNN_MAX_CPU_ISA cap the
instruction sets. Exits 1 if one of geartrain's shares is under --goal.
"""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import geartrain
import torch

COMMAND = Path(geartrain.__file__).parent / "bin/geartrain"
SIZES = ["512x768x3072", "1024x1024x1024", "2048x2048x2048"]
ROUNDS, ROUND_SECONDS = 7, 0.2
# Long enough for the last contender's threads to stop spinning.
PAUSE_SECONDS = 0.25
Run = Callable[[], Any]


def onednn_float(x: torch.Tensor, weight: torch.Tensor) -> Run:
    """Plain `linear` packs the weights in each call, and leaves float32 to MKL."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, len(x))
    return lambda: torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], "")


def onednn_bfloat16(x: torch.Tensor, weight: torch.Tensor) -> Run | None:
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        return None
    return onednn_float(x.bfloat16(), weight.bfloat16())


def onednn_int8(x: torch.Tensor, weight: torch.Tensor) -> Run:
    """What Inductor calls for a quantized model. `torch._int_mm` has no scales and no packing."""
    step = float(x.abs().max()) / 127
    rows = (x / step + 128).round().to(torch.uint8)
    scales = weight.abs().amax(dim=1) / 127
    codes = (weight / scales[:, None]).round().to(torch.int8)
    packed = torch.ops.onednn.qlinear_prepack(codes, list(x.shape))
    zeros = torch.zeros(len(weight), dtype=torch.int64)
    return lambda: torch.ops.onednn.qlinear_pointwise(
        rows, step, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


@dataclass(frozen=True)
class Precision:
    config: dict[str, Any]
    ceiling: str
    onednn: Callable[[torch.Tensor, torch.Tensor], Run | None] = lambda x, weight: None


def quantized(weights: str) -> dict[str, Any]:
    return {"quantize": {"weights": weights, "activations": "int8"}}


PRECISIONS = {
    "float32": Precision({}, "flops_per_second", onednn_float),
    "bfloat16": Precision(
        {"compute_dtype": "bfloat16"}, "bfloat16_flops_per_second", onednn_bfloat16
    ),
    "int8": Precision(quantized("int8"), "int8_flops_per_second", onednn_int8),
    "int4": Precision(quantized("int4"), "int8_flops_per_second"),
}


@dataclass
class Contender:
    name: str
    kernel: str
    run: Run
    times: list[float] = field(default_factory=list)

    def take_turn(self) -> None:
        time.sleep(PAUSE_SECONDS)
        self.run()
        times: list[float] = []
        while sum(times) < ROUND_SECONDS:
            start = time.perf_counter()
            self.run()
            times.append(time.perf_counter() - start)
        self.times.append(statistics.median(times))


def onednn_kernel(run: Run) -> str:
    """From oneDNN's log, which it writes to the process's standard output."""
    sys.stdout.flush()
    with tempfile.TemporaryFile("w+") as log, os.fdopen(os.dup(1)) as output:
        os.dup2(log.fileno(), 1)
        try:
            with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
                run()
            ctypes.CDLL(None).fflush(None)
        finally:
            os.dup2(output.fileno(), 1)
        log.seek(0)
        calls = [line.partition(",exec,cpu,")[2].split(",") for line in log]
    kernels = [call[1] for call in calls if call[0] in ("matmul", "inner_product")]
    if not kernels:
        raise RuntimeError("PyTorch did not call oneDNN for this product")
    return kernels[0]


def bench(path: Path, config: dict[str, Any], threads: int) -> Any:
    settings = path.with_suffix(".json")
    settings.write_text(json.dumps(config))
    options = [f"--config={settings}", f"--threads={threads}", "--warmup=0", "--runs=1", "--json"]
    return json.loads(subprocess.check_output([COMMAND, "bench", path, *options]))


def measure_ceilings(folder: Path, threads: int) -> dict[str, float]:
    """The best of a few tries, since a ceiling that is too low would flatter everybody."""
    path = export(torch.nn.Linear(1, 1), torch.ones(1, 1), folder)
    reports = [bench(path, {}, threads)["ceilings"] for _ in range(ROUNDS)]
    return {key: max(report[key] for report in reports) for key in reports[0]}


def export(layer: torch.nn.Module, x: torch.Tensor, folder: Path) -> Path:
    path = folder / "product.pt2"
    torch.export.save(torch.export.export(layer, (x,)), path)
    return path


def contenders(
    precision: Precision, path: Path, x: torch.Tensor, weight: torch.Tensor, threads: int
) -> list[Contender]:
    model = geartrain.load(path, config=precision.config, threads=threads)
    product = max(bench(path, precision.config, threads)["steps"], key=lambda step: step["flops"])
    found = [Contender("geartrain", product["kernel"], lambda: model(x))]
    if peer := precision.onednn(x, weight):
        found.append(Contender("oneDNN", onednn_kernel(peer), peer))
    return found


def race(size: str, ceilings: dict[str, float], folder: Path, threads: int) -> list[float]:
    """Prints a line for each type and contender, and returns geartrain's shares."""
    rows, depth, columns = map(int, size.split("x"))
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(depth, columns, bias=False), torch.randn(rows, depth)
    path, exact = export(layer, x, folder), layer(x)
    shares = []
    for name, precision in PRECISIONS.items():
        if not (ceiling := ceilings[precision.ceiling]):
            continue
        entrants = contenders(precision, path, x, layer.weight.detach(), threads)
        for _ in range(ROUNDS):
            for entrant in entrants:
                entrant.take_turn()
        rates = [2 * rows * depth * columns / statistics.median(e.times) for e in entrants]
        shares.append(rates[0] / ceiling)
        for entrant, rate in zip(entrants, rates, strict=True):
            error = float((entrant.run() - exact).norm() / exact.norm())
            print(
                f"{size:16} {name:9} {entrant.name:10} {rate / 1e9:8.1f} {rate / ceiling:6.0%}"
                f" {error:8.1e}  {entrant.kernel}",
                flush=True,
            )
    return shares


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sizes", nargs="*", default=SIZES)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--goal", type=float, default=0.0)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    subprocess.check_call([COMMAND, "devices"])
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        folder = Path(name)
        ceilings = measure_ceilings(folder, options.threads)
        print(f"\nCeilings on {options.threads} threads")
        for kind, precision in PRECISIONS.items():
            rate = ceilings[precision.ceiling]
            print(f"{kind:9}", f"{rate / 1e9:.1f} GFLOP/s" if rate else "no such arithmetic here")
        print(f"\n{'size':16} {'type':20} {'GFLOP/s':>8} {'share':>6} {'error':>8}  kernel")
        shares = [
            s for size in options.sizes for s in race(size, ceilings, folder, options.threads)
        ]
    return int(min(shares) < options.goal)


if __name__ == "__main__":
    sys.exit(main())
