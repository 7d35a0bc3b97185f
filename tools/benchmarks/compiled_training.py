"""A training loop under torch.compile, with dropout and varying lengths, beside eager PyTorch.

    python tools/benchmarks/compiled_training.py

The model has distilgpt2's shape and random weights. Both take each batch in turn, on two threads.
A step is forward, backward and PyTorch's fused AdamW.
"""

import copy
import time
from typing import Any

import torch
import transformers

LENGTHS = [128, 96, 113, 71, 120, 87, 104, 64, 125, 99, 78, 110]
# PyTorch traces once for the first length, and once more for all others.
COMPILING_STEPS = 2


class Loop:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
        self.seconds: list[float] = []

    def step(self, tokens: torch.Tensor) -> float:
        torch.manual_seed(len(self.seconds))
        start = time.perf_counter()
        self.optimizer.zero_grad()
        loss = self.model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        self.optimizer.step()
        self.seconds.append(time.perf_counter() - start)
        return float(loss.detach())


def main() -> None:
    torch.set_num_threads(2)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6, use_cache=False))
    eager = Loop(copy.deepcopy(model))
    model.compile(backend="geartrain", options={"threads": 2})
    compiled = Loop(model)
    for length in LENGTHS:
        tokens = torch.randint(model.config.vocab_size, (4, length))
        losses = eager.step(tokens), compiled.step(tokens)
        print(
            f"length {length:3}  eager {eager.seconds[-1]:5.2f} s, loss {losses[0]:.4f}  "
            f"geartrain {compiled.seconds[-1]:5.2f} s, loss {losses[1]:.4f}",
            flush=True,
        )
    speed = sum(eager.seconds[COMPILING_STEPS:]) / sum(compiled.seconds[COMPILING_STEPS:])
    print(f"compiling {sum(compiled.seconds[:COMPILING_STEPS]):.1f} s, then speed {speed:.2f}")


if __name__ == "__main__":
    main()
