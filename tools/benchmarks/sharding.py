"""Sharded training of a four-layer Llama of width 512, on two ranks with one thread each.

    python tools/benchmarks/sharding.py race       # Beside PyTorch's FSDP2 on gloo.
    python tools/benchmarks/sharding.py overlap    # Across a slow link; needs root, ip and tc.

mpiexec must be on the path. docs/performance.md describes the method.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from memory import status_mib

OPTIMIZER = {"lr": 1e-4, "weight_decay": 0.01}
RANKS, BATCH, VOCABULARY = 2, (4, 128), 4096
ROUNDS, WARM_STEPS, TIMED_STEPS = 3, 2, 8
Step = Callable[[], float]
Report = dict[str, float]


def build(layers: int = 4) -> Any:
    import torch
    import transformers

    class Loss(torch.nn.Module):
        def __init__(self, net: torch.nn.Module) -> None:
            super().__init__()
            self.net = net

        def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            logits = self.net(x).logits
            return torch.nn.functional.cross_entropy(logits.flatten(0, -2), target.flatten())

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=512,
        intermediate_size=1408,
        num_hidden_layers=layers,
        num_attention_heads=8,
        use_cache=False,
    )
    return Loss(transformers.LlamaForCausalLM(config)).train()


def batch_of(rank: int) -> list[Any]:
    return list(np.random.default_rng(rank).integers(VOCABULARY, size=(2, *BATCH)))


def in_torch(rank: int, folder: Path) -> tuple[Step, float]:
    import torch
    import torch.distributed as dist
    from torch.distributed.fsdp import fully_shard
    from transformers.models.llama import modeling_llama  # noqa: F401

    torch.set_num_threads(1)
    before = status_mib("VmRSS")
    store = f"file://{folder}/store-{os.getppid()}"
    dist.init_process_group("gloo", store, rank=rank, world_size=RANKS)
    module, batch = build(), [torch.from_numpy(array.copy()) for array in batch_of(rank)]
    mesh = dist.device_mesh.init_device_mesh("cpu", (RANKS,))
    for part in (*module.net.model.layers, module):
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.AdamW(module.parameters(), fused=True, **OPTIMIZER)

    def step() -> float:
        optimizer.zero_grad()
        loss = module(*batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total)
        return float(total) / RANKS

    return step, before


def config_for(overlap: bool) -> dict[str, Any]:
    optimizer = {"type": "adamw", **OPTIMIZER}
    return {
        "enable_mpi": True,
        "enable_overlap": overlap,
        "optimizer": optimizer,
        "max_grad_norm": 1,
    }


def in_geartrain(rank: int, folder: Path, overlap: bool, report: Report) -> tuple[Step, float]:
    import geartrain

    before = status_mib("VmRSS")
    trainer = geartrain.Trainer(folder / "model.pt2", threads=1, config=config_for(overlap))
    report["bytes_sent"] = trainer.memory()["bytes_sent"]
    batch = batch_of(rank)
    return lambda: trainer.step(*batch), before


def measure(contender: str, folder: Path) -> None:
    rank = int(os.environ["PMI_RANK"])
    report: Report = {}
    if contender == "fsdp2":
        step, before = in_torch(rank, folder)
    else:
        step, before = in_geartrain(rank, folder, contender == "overlap", report)
    for _ in range(WARM_STEPS):
        step()
    Path("/proc/self/clear_refs").write_text("5")
    times = []
    for _ in range(TIMED_STEPS):
        start = time.perf_counter()
        report["loss"] = step()
        times.append(time.perf_counter() - start)
    report |= {"seconds": statistics.median(times), "peak": status_mib("VmHWM") - before}
    (folder / f"rank{rank}.json").write_text(json.dumps(report))


def launch(command: list[str], hosts: list[str] | None) -> None:
    """With hosts, which are network namespaces, MPICH has to use TCP between them."""
    launcher = ["mpiexec", "-bind-to", "core"]
    if hosts is None:
        subprocess.run([*launcher, "-n", str(RANKS), *command], check=True)
        return
    for i, host in enumerate(hosts):
        launcher += [":"] * (i > 0) + ["-n", "1", "ip", "netns", "exec", host, *command]
    over_tcp = {
        "MPIR_CVAR_NOLOCAL": "1",
        "MPIR_CVAR_CH4_NETMOD": "ucx",
        "UCX_TLS": "tcp,self",
        "UCX_NET_DEVICES": "link",
    }
    subprocess.run(launcher, check=True, env=os.environ | over_tcp)


def run(contender: str, folder: Path, hosts: list[str] | None = None) -> Report:
    """The worse of the ranks' figures."""
    launch([sys.executable, __file__, "race", "--measure", contender, str(folder)], hosts)
    reports = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(RANKS)]
    return {key: max(report[key] for report in reports) for key in reports[0]}


def race(folder: Path) -> None:
    runs: dict[str, list[Report]] = {name: [] for name in ("overlap", "no overlap", "fsdp2")}
    for name in list(runs) * ROUNDS:
        runs[name].append(run(name, folder))
    for name, reports in runs.items():
        seconds, peak = (min(report[key] for report in reports) for key in ("seconds", "peak"))
        print(f"{name:10} {seconds:.3f} s  peak {peak:4.0f} MiB  loss {reports[0]['loss']:.4f}")


def ip(*words: str) -> None:
    subprocess.run(["ip", *words], check=True)


@contextlib.contextmanager
def linked_hosts() -> Iterator[list[str]]:
    hosts = [f"geartrain-{os.getpid()}-{rank}" for rank in range(RANKS)]
    with contextlib.ExitStack() as stack:
        for host in hosts:
            ip("netns", "add", host)
            stack.callback(ip, "netns", "delete", host)
        pair = "type", "veth", "peer", "name", "link", "netns", hosts[1]
        ip("link", "add", "name", "link", "netns", hosts[0], *pair)
        for number, host in enumerate(hosts, 1):
            ip("-n", host, "address", "add", f"192.0.2.{number}/24", "dev", "link")
            ip("-n", host, "link", "set", "dev", "link", "mtu", "9000", "up")
            ip("-n", host, "link", "set", "dev", "lo", "up")
        time.sleep(2)  # Until the link is reported as running.
        yield hosts


def limit(hosts: list[str], megabits: float) -> None:
    bucket = "tbf", "rate", f"{megabits:.0f}mbit", "burst", "256kb", "latency", "100ms"
    for host in hosts:
        ip("netns", "exec", host, "tc", "qdisc", "replace", "dev", "link", "root", *bucket)


def overlap(folder: Path, traces: str | None) -> None:
    def best(contender: str, hosts: list[str] | None) -> Report:
        return min(
            (run(contender, folder, hosts) for _ in range(ROUNDS)), key=lambda r: r["seconds"]
        )

    alone = best("no overlap", None)
    megabits = 8e-6 * alone["bytes_sent"] / alone["seconds"]
    with linked_hosts() as hosts:
        limit(hosts, megabits)
        serial, hidden = (best(name, hosts)["seconds"] for name in ("no overlap", "overlap"))
        for name in ("no overlap", "overlap") if traces else ():
            config, trace = folder / "config.json", f"{traces}/{name}.json"
            config.write_text(json.dumps(config_for(name == "overlap")))
            chosen = "--train", "--threads", "1", "--config", str(config), "--trace", trace
            launch(["geartrain", "bench", str(folder / "model.pt2"), *chosen], hosts)
    print(f"{alone['bytes_sent'] / 2**20:.0f} MiB a step, at {megabits:.0f} Mbit/s each way")
    print(
        f"shared memory {alone['seconds']:.3f} s  no overlap {serial:.3f} s  overlap {hidden:.3f} s"
    )
    print(f"hidden: {(serial - hidden) / (serial - alone['seconds']):.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["race", "overlap"])
    parser.add_argument("--traces", help="a folder for Chrome traces across the link")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(options.measure[0], Path(options.measure[1]))
        return
    import torch

    with tempfile.TemporaryDirectory() as name:
        batch = tuple(torch.from_numpy(array.copy()) for array in batch_of(0))
        torch.export.save(torch.export.export(build(), batch), Path(name, "model.pt2"))
        race(Path(name)) if options.job == "race" else overlap(Path(name), options.traces)


if __name__ == "__main__":
    main()
