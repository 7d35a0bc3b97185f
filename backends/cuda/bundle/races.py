"""Times a model in bfloat16 against eager PyTorch and torch.compile with CUDA graphs."""

import copy
import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import kernel_times
import torch
from bench import Bench, as_type, expect_as_close_as_eager, in_float64
from jobs import wait_until_alone
from model_checks import prepare
from torch import Tensor, nn

Calls = list[tuple[Tensor, ...]]


@dataclasses.dataclass
class Side:
    function: Callable[..., Tensor]
    mode: Callable[[], Any]
    layout: torch.memory_format = torch.contiguous_format

    def fresh(self, calls: Calls) -> Calls:
        """Copies, so that no call has the addresses of the one before it."""
        return [tuple(self._copy(x) for x in args) for args in calls]

    def _copy(self, x: Tensor) -> Tensor:
        is_image = x.ndim == 4
        return x.clone(memory_format=self.layout if is_image else torch.contiguous_format)

    def results(self, calls: Calls) -> Tensor:
        calls = self.fresh(calls)
        with self.mode():
            # A replay overwrites the last one's result.
            return torch.stack([self.function(*args).clone() for args in calls])

    def seconds(self, calls: Calls, finish: Callable[[], None]) -> list[float]:
        """Of each call, until its result is complete."""
        times = []
        finish()
        with self.mode():
            for args in calls:
                start = time.perf_counter()
                self.function(*args)
                finish()
                times.append(time.perf_counter() - start)
        return times


def compiled_peer(bench: Bench, module: nn.Module) -> Any:
    module = copy.deepcopy(module)
    # Otherwise Inductor records no graph of a module that changes its buffers.
    for buffer in module.buffers():
        torch._dynamo.mark_static_address(buffer)
    how = {"backend": "eager"} if bench.small else {"mode": "reduce-overhead"}
    return torch.compile(module, fullgraph=True, **how)


def expect_cuda_graphs(side: Side, calls: Calls) -> None:
    graph = torch.cuda.CUDAGraph
    with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        side.results(calls)
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    print(f"{replay.call_count} replays in {len(calls)} calls, {skips} skipped", end=" ")
    assert replay.call_count >= len(calls) and skips == 0


def race(bench: Bench, name: str) -> None:
    model, module, inputs = prepare(bench, name, torch.bfloat16)
    exact = in_float64(module)
    module = module.to(memory_format=torch.channels_last) if "resnet" in name else module
    sides = {
        "geartrain": Side(model, torch.no_grad),
        "eager": Side(module, torch.inference_mode, torch.channels_last),
    }
    if not bench.eager_only:
        sides["compile"] = Side(compiled_peer(bench, module), torch.no_grad, torch.channels_last)

    first = [inputs(call) for call in range(2 if bench.small else 6)]
    want = torch.stack([exact(*as_type(args, torch.float64)) for args in first])
    eager = sides["eager"].results(first)
    with bench.case("our answers"):
        expect_as_close_as_eager(sides["geartrain"].results(first), eager, want)
    if "compile" in sides:
        sides["compile"].results(first)
        if not bench.small:
            with bench.case("the peer's CUDA graphs"):
                expect_cuda_graphs(sides["compile"], first)

    # Every round's inputs stay in the GPU's memory.
    count = 2 if bench.small else 128 // min(len(first[0][0]), 4)
    calls = [inputs(call) for call in range(count)]
    wait_until_alone()
    medians = time_rounds(bench, sides, calls)
    with bench.case("no slower than a peer"):
        ours = medians.pop("geartrain")
        for peer, theirs in medians.items():
            print(f"{theirs / ours:.2f} times as fast as {peer};", end=" ")
        # A double's speed says nothing.
        assert bench.small or ours <= min(medians.values())
    if bench.profile:
        for who in [who for who in sides if who != "eager" or bench.eager_only]:
            profile(bench, f"{name}, {who}", sides[who], calls[:: max(len(calls) // 16, 1)])


def time_rounds(bench: Bench, sides: dict[str, Side], calls: Calls) -> dict[str, float]:
    """Gives each side's median over all rounds, in which the sides take turns."""
    rounds: dict[str, list[list[float]]] = {who: [] for who in sides}
    alive = []
    for _ in range(2 if bench.small else 5):
        for who, side in sides.items():
            # Eager is slow enough for a sample.
            alive.append(side.fresh(calls[::8] if who == "eager" else calls))
            rounds[who].append(side.seconds(alive[-1], bench.synchronize))
    medians = {}
    for who, times in rounds.items():
        medians[who] = statistics.median(each for one in times for each in one)
        figures = " ".join(f"{1e3 * statistics.median(one):.3f}" for one in times)
        print(f"{who:9} {1e3 * medians[who]:.3f} ms a call; by round {figures}")
    return medians


def profile(bench: Bench, title: str, side: Side, calls: Calls) -> None:
    assert bench.profile is not None
    calls = side.fresh(calls)
    table = kernel_times.table(lambda: side.seconds(calls, bench.synchronize), bench.small)
    with (bench.profile / "kernels.txt").open("a") as file:
        print(title, *table, "", sep="\n", file=file)
    print(title, *(line[:120] for line in table[:22]), sep="\n")
