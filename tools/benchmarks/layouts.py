"""An eight-layer Llama of width 512 trains on 16 x 128 tokens, with one thread for each rank.

    python tools/benchmarks/layouts.py pipeline
    python tools/benchmarks/layouts.py search --flops RATE --host-link-speed RATE

`pipeline` times two stages beside one rank and PyTorch's. `search` sets the search's estimates
beside measured times, and takes this machine's rates as `geartrain memory --search` does.

mpiexec must be on the path. docs/performance.md describes the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from sharding import OPTIMIZER, VOCABULARY, Step, build

LAYERS, ROWS, LENGTH, MICROBATCHES = 8, 16, 128, 8
ROUNDS, WARM_STEPS, TIMED_STEPS = 3, 1, 3
TRAINING = {"optimizer": {"type": "adamw", **OPTIMIZER}, "max_grad_norm": 1}
STAGES = {"pp_size": 2, "microbatches": MICROBATCHES}
BATCH = np.random.default_rng(0).integers(VOCABULARY, size=(2, ROWS, LENGTH))


def in_torch(folder: Path) -> Step:
    import torch
    import torch.distributed as dist
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    rank = int(os.environ["PMI_RANK"])
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", f"file://{folder}/store-{os.getppid()}", rank=rank, world_size=2
    )
    net = build(LAYERS).net

    class Half(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.layers = net.model.layers[rank * LAYERS // 2 : (rank + 1) * LAYERS // 2]
            self.rotary = net.model.rotary_emb
            self.first = net.model.embed_tokens if rank == 0 else torch.nn.Identity()
            self.last = torch.nn.Sequential(*([net.model.norm, net.lm_head] if rank else []))

        def forward(self, x: torch.Tensor) -> Any:
            x = self.first(x)
            positions = self.rotary(x, torch.arange(LENGTH)[None])
            for layer in self.layers:
                x = layer(x, position_embeddings=positions)
            return self.last(x)

    def loss_of(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(logits.flatten(0, -2), target.flatten())

    half, (x, target) = Half(), torch.from_numpy(BATCH)
    schedule = Schedule1F1B(
        PipelineStage(half, rank, 2, torch.device("cpu")), MICROBATCHES, loss_of
    )
    optimizer = torch.optim.AdamW(half.parameters(), fused=True, **OPTIMIZER)

    def step() -> float:
        optimizer.zero_grad()
        losses: list[torch.Tensor] = []
        if rank == 0:
            schedule.step(x)
        else:
            schedule.step(target=target, losses=losses, return_outputs=False)
        norm = torch.nn.utils.get_total_norm([weight.grad for weight in half.parameters()])
        sums = torch.tensor([norm**2, sum(loss.item() for loss in losses) / MICROBATCHES])
        dist.all_reduce(sums)
        torch.nn.utils.clip_grads_with_norm_(half.parameters(), 1.0, sums[0].sqrt())
        optimizer.step()
        return float(sums[1])

    return step


def in_geartrain(folder: Path, layout: dict[str, int]) -> Step:
    import geartrain

    config = {"enable_mpi": True, **TRAINING, **layout}
    sharers = layout.get("pp_size", 1) * layout.get("cp_size", 1) * layout.get("tp_size", 1)
    parts = geartrain.placement().rank_count // sharers
    trainer = geartrain.Trainer(folder / f"parts{parts}.pt2", threads=1, config=config)
    batch = [np.split(array, parts)[trainer.data_rank] for array in BATCH]
    return lambda: trainer.step(*batch)


def measure(layout: dict[str, int] | None, folder: Path) -> None:
    step = in_torch(folder) if layout is None else in_geartrain(folder, layout)
    times, losses = [], []
    for _ in range(WARM_STEPS + TIMED_STEPS):
        start = time.perf_counter()
        losses.append(step())
        times.append(time.perf_counter() - start)
    if os.environ["PMI_RANK"] == "0":
        print(json.dumps([statistics.median(times[WARM_STEPS:]), losses[-1]]))


def launch(*words: object) -> str:
    command = ["mpiexec", "-bind-to", "core", *map(str, words)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def race(folder: Path, contenders: dict[str, tuple[int, Any]]) -> dict[str, float]:
    """Each contender is its ranks and its layout, which is None for PyTorch."""
    runs: dict[str, list[list[float]]] = {name: [] for name in contenders}
    for name in list(runs) * ROUNDS:
        ranks, layout = contenders[name]
        worker = sys.executable, __file__, "pipeline", "--measure", json.dumps(layout), folder
        runs[name].append(json.loads(launch("-n", ranks, *worker).splitlines()[-1]))
    for name, found in runs.items():
        print(f"{name:60} {' '.join(f'{run[0]:.3f}' for run in found)} s  loss {found[0][1]:.4f}")
    return {name: statistics.median(run[0] for run in found) for name, found in runs.items()}


def config_file(folder: Path, config: dict[str, Any]) -> Path:
    (folder / "config.json").write_text(json.dumps({**TRAINING, **config}))
    return folder / "config.json"


def pipeline(folder: Path, traces: str | None) -> None:
    contenders = {"two stages": (2, STAGES), "one rank": (1, {}), "PyTorch's two stages": (2, None)}
    ours, alone, theirs = race(folder, contenders).values()
    print(f"{alone / ours:.2f} times as fast as one rank, and {theirs / ours:.2f} as PyTorch")
    if traces:
        config = config_file(folder, {"enable_mpi": True, **STAGES})
        bench = "geartrain", "bench", folder / "parts1.pt2", "--threads", 1, "--config", config
        launch(
            "-n",
            2,
            *bench,
            "--train",
            "--warmup",
            1,
            "--runs",
            1,
            "--trace",
            f"{traces}/stages.json",
        )


def search(folder: Path, rates: list[str]) -> None:
    command = ["geartrain", "memory", str(folder / "parts1.pt2"), "--world-size", "2", "--search"]
    command += ["--config", str(config_file(folder, {})), "--memory", "1e10", "--json", *rates]
    found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)[
        "layouts"
    ]
    contenders = {}
    for layout in found:
        keys = {key: size for key, size in layout["config"].items() if size > 1}
        contenders[f"{layout['estimated_seconds']:.3f} s estimated for {keys}"] = (
            2,
            layout["config"],
        )
    race(folder, contenders)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["pipeline", "search"])
    parser.add_argument("--traces", help="a folder for a Chrome trace of each stage")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options, rates = parser.parse_known_args()  # The rest describe this machine to the search.
    if options.measure:
        measure(json.loads(options.measure[0]), Path(options.measure[1]))
        return
    import torch

    with tempfile.TemporaryDirectory() as name:
        folder, module = Path(name), build(LAYERS)
        for parts in (1, 2):
            batch = tuple(torch.tensor(array[: ROWS // parts]) for array in BATCH)
            torch.export.save(torch.export.export(module, batch), folder / f"parts{parts}.pt2")
        search(folder, rates) if options.job == "search" else pipeline(folder, options.traces)


if __name__ == "__main__":
    main()
