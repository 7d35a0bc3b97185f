"""Times a mixture of experts, the load of a recurrent layer, and Fourier transforms.

Usage: python tools/benchmarks/pipelines.py
"""

import functools
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import geartrain
import torch
import transformers
from torch.export._patches import register_lstm_while_loop_decomposition

Work = Callable[[], object]


class Logits(torch.nn.Module):
    def __init__(self, family: str, **sizes: int) -> None:
        super().__init__()
        sizes |= {"vocab_size": 1000, "hidden_size": 512, "num_hidden_layers": 4}
        config = transformers.AutoConfig.for_model(family, num_attention_heads=8, **sizes)
        self.model = transformers.AutoModelForCausalLM.from_config(config)

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.model(tokens, use_cache=False).logits


class Spectrum(torch.nn.Module):
    def forward(self, samples: torch.Tensor) -> Any:
        return torch.fft.rfft(samples)


def median_milliseconds(work: Work) -> float:
    time.sleep(0.05)  # The other side's threads stop spinning.
    work()
    times = []
    for _ in range(20):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def compare(case: str, ours: Work, peer: str, theirs: Work) -> None:
    runs = [(median_milliseconds(ours), median_milliseconds(theirs)) for _ in range(3)]
    first, second = (", ".join(f"{t:.3g}" for t in side) for side in zip(*runs, strict=True))
    print(f"| {case} | {first} | {peer} | {second} |", flush=True)


def loaded(module: torch.nn.Module, example: torch.Tensor) -> geartrain.Model:
    return geartrain.load(torch.export.export(module.eval(), (example,)))


def experts() -> None:
    mixture = Logits("mixtral", intermediate_size=1024, num_local_experts=8)
    # Other tokens choose other experts, whose weights are then not in the cache.
    tokens = itertools.cycle(torch.randint(1000, (64, 1, 1)))
    sparse = loaded(mixture, next(tokens))
    dense = loaded(Logits("mistral", intermediate_size=2048), next(tokens))
    peer = "A dense model with two experts' weights"
    compare("Mixtral, 1 token", lambda: sparse(next(tokens)), peer, lambda: dense(next(tokens)))
    prompt = torch.randint(1000, (1, 256))
    model = loaded(mixture, prompt)
    compare("Mixtral, 256 tokens", lambda: model(prompt), "Eager", lambda: mixture(prompt))


def recurrent_load(folder: Path) -> None:
    def load_of(steps: int) -> Work:
        with register_lstm_while_loop_decomposition():  # Export itself is quick only so.
            program = torch.export.export(torch.nn.LSTM(64, 128), (torch.randn(steps, 1, 64),))
        torch.export.save(program, folder / f"{steps}.pt2")
        return functools.partial(geartrain.load, folder / f"{steps}.pt2")

    compare("Loading an LSTM of 10,000 steps", load_of(10_000), "10 steps", load_of(10))


def transforms() -> None:
    for shape in ([2**20], [100_003], [3000, 400]):
        samples = torch.randn(shape)
        ours = functools.partial(loaded(Spectrum(), samples), samples)
        compare(f"`rfft` of {shape}", ours, "Eager", functools.partial(torch.fft.rfft, samples))


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
        experts()
        recurrent_load(Path(scratch))
        transforms()
