"""The time and peak memory of a whole training step, beside eager PyTorch and torch.compile.

    python tools/benchmarks/training.py [distilgpt2] [resnet18] [mobilenetv3] [lora] [recompute]

Each contender is a fresh process on two threads, and they take turns for several rounds. A step is
forward, backward, clipping and AdamW, which is PyTorch's fused one. The times are each round's
median. The memory is the peak resident size over the timed steps, so without the compiler's, and
less what the process held after its imports. `lora` is SmolLM2-135M, and needs `peft`.
`--bfloat16` races `compute_dtype` against autocast.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from memory import status_mib

OPTIMIZER = {"lr": 1e-4, "weight_decay": 0.01}
ROUNDS, WARM_STEPS, TIMED_STEPS = 3, 2, 6
IMAGE_MODELS = {"resnet18": "resnet18", "mobilenetv3": "mobilenetv3_large_100"}
SMOLLM2 = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536}
SMOLLM2 |= {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}
Step = Callable[[], float]


def build(job: str) -> tuple[Any, tuple[Any, ...]]:
    """A module that gives its loss, with random weights, and a batch."""
    import timm
    import torch
    import transformers

    class Loss(torch.nn.Module):
        def __init__(self, net: torch.nn.Module) -> None:
            super().__init__()
            self.net = net

        def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            y = self.net(x)
            logits = getattr(y, "logits", y)
            return torch.nn.functional.cross_entropy(logits.flatten(0, -2), target.flatten())

    torch.manual_seed(0)
    if job == "lora":
        import peft

        llama = transformers.LlamaConfig(**SMOLLM2, tie_word_embeddings=True, use_cache=False)
        lora = peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"])
        adapted = peft.get_peft_model(transformers.LlamaForCausalLM(llama), lora)
        return Loss(adapted).train(), tuple(torch.randint(llama.vocab_size, (4, 128)) for _ in "xy")
    if job in IMAGE_MODELS:
        return Loss(timm.create_model(IMAGE_MODELS[job])), (
            torch.randn(16, 3, 224, 224),
            torch.randint(1000, (16,)),
        )
    sizes = {"n_layer": 6}
    shape = (4, 128)
    if job == "recompute":
        sizes, shape = {"n_layer": 12, "n_embd": 384, "n_head": 6, "vocab_size": 2048}, (8, 256)
        sizes |= {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(
        use_cache=False, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **sizes
    )
    batch = tuple(torch.randint(config.vocab_size, shape) for _ in range(2))
    return Loss(transformers.GPT2LMHeadModel(config)).train(), batch


def in_torch(job: str, compiled: bool, channels_last: bool, bfloat16: bool) -> tuple[Step, float]:
    import timm  # noqa: F401
    import torch
    import torch._inductor.compile_fx
    from transformers.models.gpt2 import modeling_gpt2  # noqa: F401

    torch.set_num_threads(2)
    before = status_mib("VmRSS")
    module, (x, target) = build(job)
    if channels_last:
        module, x = (part.to(memory_format=torch.channels_last) for part in (module, x))
    optimizer = torch.optim.AdamW(module.parameters(), fused=True, **OPTIMIZER)
    forward = torch.compile(module) if compiled else module

    def step() -> float:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            loss = forward(x, target)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimizer.step()
        return float(loss.detach())

    return step, before


def in_geartrain(
    folder: Path, recompute: bool, bfloat16: bool, report: dict[str, float]
) -> tuple[Step, float]:
    import geartrain

    batch = list(np.load(folder / "batch.npz").values())
    before = status_mib("VmRSS")
    config = {"optimizer": {"type": "adamw", **OPTIMIZER}, "max_grad_norm": 1.0}
    config["recompute"] = ["*.h.*"] if recompute else []
    if bfloat16:
        config["compute_dtype"] = "bfloat16"
    trainer = geartrain.Trainer(folder / "model.pt2", threads=2, config=config)
    report["arena"] = trainer.memory()["arena_bytes"] / 2**20
    return lambda: trainer.step(*batch), before


def measure(job: str, contender: str, folder: Path) -> dict[str, float]:
    report: dict[str, float] = {}
    bfloat16 = "bfloat16" in contender
    if contender.startswith("geartrain"):
        step, before = in_geartrain(folder, "recompute" in contender, bfloat16, report)
    else:
        step, before = in_torch(job, "compile" in contender, "channels_last" in contender, bfloat16)
    for _ in range(WARM_STEPS):
        step()
    Path("/proc/self/clear_refs").write_text("5")
    times = []
    for _ in range(TIMED_STEPS):
        start = time.perf_counter()
        report["loss"] = step()
        times.append(time.perf_counter() - start)
    return {**report, "seconds": statistics.median(times), "peak": status_mib("VmHWM") - before}


def write_files(job: str, folder: Path) -> None:
    import torch

    module, batch = build(job)
    np.savez(folder / "batch.npz", *(tensor.numpy() for tensor in batch))
    torch.export.save(torch.export.export(module, batch), folder / "model.pt2")


def race(job: str, folder: Path, rounds: int, bfloat16: bool) -> None:
    write_files(job, folder)
    contenders = ["geartrain", "eager", "compile"]
    if job in IMAGE_MODELS:
        contenders += ["eager channels_last", "compile channels_last"]
    if job == "recompute":
        contenders = ["geartrain", "geartrain recompute"]
    if bfloat16:
        contenders = [f"{name} bfloat16" for name in contenders]
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
    for name in contenders * rounds:
        command = [sys.executable, __file__, job, "--measure", name, str(folder)]
        runs[name].append(json.loads(subprocess.check_output(command)))
    for name, reports in runs.items():
        seconds = " ".join(f"{report['seconds']:.3f}" for report in reports)
        peak = min(report["peak"] for report in reports)
        arena = f"  arena {reports[0]['arena']:.0f} MiB" if "arena" in reports[0] else ""
        line = f"{seconds} s  peak {peak:5.0f} MiB  last loss {reports[0]['loss']:.4f}{arena}"
        print(f"{job:11} {name:31} {line}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=["distilgpt2", "resnet18", "recompute"])
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--bfloat16", action="store_true")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.jobs[0], options.measure[0], Path(options.measure[1]))))
        return
    for job in options.jobs:
        with tempfile.TemporaryDirectory() as folder:
            race(job, Path(folder), options.rounds, options.bfloat16)


if __name__ == "__main__":
    main()
