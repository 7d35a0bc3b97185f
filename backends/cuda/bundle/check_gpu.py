#!/usr/bin/env python3
"""Checks the CUDA back end against PyTorch on a real GPU, and races it. It ends within 8 minutes.

The selftest's shares, the models and the peers' compilation run side by side. Timing comes last,
with nothing beside it.
"""

import argparse
import concurrent.futures
import copy
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import geartrain
import models
import torch
from torch import Tensor, nn

COMMAND = Path(geartrain.__file__).parent / "bin/geartrain"
DEADLINE = time.monotonic() + 460
SHARES = 12


def run_for(command: list[Any], reserve: float) -> str:
    """The output of a command that succeeds, and leaves `reserve` seconds."""
    limit = max(DEADLINE - reserve - time.monotonic(), 1)
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=limit)
    if done.returncode != 0:
        raise RuntimeError(done.stdout[-3000:] + done.stderr[-3000:])
    return done.stdout.strip().rpartition("\n")[2]


def distance(got: Tensor, want: Tensor) -> float:
    return float((got.double() - want.double()).norm() / want.double().norm())


class Checks:
    def __init__(self, rehearse: bool) -> None:
        self.small = rehearse
        self.place = "cpu" if rehearse else "cuda"
        torch.manual_seed(0)
        torch.backends.cudnn.allow_tf32 = False

    def prepare(
        self, name: str, dtype: torch.dtype
    ) -> tuple[Any, nn.Module, tuple[Tensor, ...], Tensor]:
        """Our model, PyTorch's, their inputs, and the float64 answer."""
        module, args = models.MODELS[name](self.small)
        module = module.eval().requires_grad_(False).to(dtype)
        args = tuple(a.to(dtype) if a.is_floating_point() else a for a in args)
        model = geartrain.load(torch.export.export(module, args), device="cuda")
        module, args = module.to(self.place), tuple(a.to(self.place) for a in args)
        exact = copy.deepcopy(module).double()(
            *(a.double() if a.is_floating_point() else a for a in args)
        )
        return model, module, args, exact

    def answers(self, name: str) -> str:
        found = []
        for dtype in (
            [torch.float32] if self.small else [torch.float32, torch.float16, torch.bfloat16]
        ):
            model, module, args, exact = self.prepare(name, dtype)
            theirs = distance(module(*args), exact)
            ours = [distance(model(*args), exact) for _ in range(3)]
            ours.append(distance(model(*(a.cpu() for a in args)).to(self.place), exact))
            found.append(f"{dtype} {max(ours):.1e} (eager {theirs:.1e})")
            assert all(each < max(2 * theirs, 1e-5) for each in ours), found
        return "distance from float64: " + ", ".join(found)

    def training(self, name: str) -> str:
        net, args = models.llama(True, 9) if name == "llama" else models.resnet(True)
        module = SquaredOutput(net)
        settings = {"lr": 1e-2, "eps": 1e-4}
        config = {"optimizer": {"type": "adamw", **settings}}
        trainer = geartrain.Trainer(torch.export.export(module, args), device="cuda", config=config)
        module, args = module.to(self.place), tuple(a.to(self.place) for a in args)
        optimizer = torch.optim.AdamW(module.parameters(), **settings)
        for _ in range(5):
            optimizer.zero_grad()
            loss = module(*args)
            loss.backward()
            optimizer.step()
            ours, theirs = trainer.step(*args), loss.item()
            assert abs(ours - theirs) < 1e-3 * theirs, (ours, theirs)
        return f"loss {ours:.6f} (eager {theirs:.6f})"

    def streams(self, _: str) -> str:
        layer, x = nn.Linear(64, 64).requires_grad_(False), torch.zeros(8, 64)
        model = geartrain.load(torch.export.export(layer, (x,)), device="cuda")
        layer, x = layer.cuda(), x.cuda()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for value in range(1, 5):
                torch.cuda._sleep(100_000_000)
                result = model(x.fill_(value))
                assert result.is_cuda and distance(result, layer(x)) < 1e-5
        return "a call waits for the caller's stream"

    def race(self, name: str, folder: Path, turn: int) -> str:
        """Gets ready, and then waits until the file `turn` appears."""
        model, module, args, _ = self.prepare(name, torch.bfloat16)
        if name == "resnet50":
            module = module.to(memory_format=torch.channels_last)
        backend = {"backend": "eager"} if self.small else {"mode": "reduce-overhead"}
        contenders = {
            "geartrain": model,
            "eager": module,
            "compile": torch.compile(module, **backend),
        }
        for contender in contenders.values():
            self.time(contender, args, 5)
        (folder / f"ready-{turn}").touch()
        while not (folder / str(turn)).exists():
            time.sleep(0.05)
        rounds = [
            [self.time(c, args, 2 if self.small else 100) for c in contenders.values()]
            for _ in range(3)
        ]
        best = [min(column) for column in zip(*rounds, strict=True)]
        figures = ", ".join(
            f"{who} {1e3 * t:.3f} ms" for who, t in zip(contenders, best, strict=True)
        )
        return f"{figures}; {min(best[1:]) / best[0]:.2f} times as fast as the faster peer"

    def time(self, function: Callable[..., Any], args: tuple[Tensor, ...], count: int) -> float:
        times = []
        for _ in range(count):
            start = time.perf_counter()
            function(*args)
            if self.place == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return statistics.median(times)


class SquaredOutput(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, *args: Tensor) -> Tensor:
        return (self.net(*args) - 1).square().mean()


def run_all(rehearse: bool, folder: Path) -> list[bool]:
    def report(title: str, job: "concurrent.futures.Future[str]") -> bool:
        error = job.exception()
        print(f"{'FAILED' if error else 'passed'} {title}: {error or job.result()}", flush=True)
        return error is None

    script = [sys.executable, __file__, *(["--rehearse"] if rehearse else []), "--only"]
    names = list(models.MODELS)[: 1 if rehearse else None]
    checks = [("answers", name) for name in models.MODELS] + [
        ("training", "llama"),
        ("training", "resnet"),
    ]
    checks = checks[1:4] if rehearse else [*checks, ("streams", "cuda")]
    shares = (
        [["--ops", "iota"]]
        if rehearse
        else [["--share", f"{i + 1}/{SHARES}"] for i in range(SHARES)]
    )
    with concurrent.futures.ThreadPoolExecutor(len(names) + len(checks) + len(shares)) as pool:
        races = [
            pool.submit(run_for, [*script, "race", n, folder, i], 0) for i, n in enumerate(names)
        ]
        jobs = {" ".join(check): pool.submit(run_for, [*script, *check], 60) for check in checks}
        for share in shares:
            jobs[f"selftest {share[1]}"] = pool.submit(
                run_for, [COMMAND, "selftest", "--device", "cuda", *share], 60
            )
        outcomes = [report(*each) for each in jobs.items()]
        while not all(
            race.done() or (folder / f"ready-{i}").exists() for i, race in enumerate(races)
        ):
            time.sleep(0.1)
        for turn, race in enumerate(races):
            (folder / str(turn)).touch()
            outcomes.append(report(f"race {names[turn]} in bfloat16", race))
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="tiny models, with PyTorch on the CPU"
    )
    parser.add_argument("--only", nargs="+", help="one check, as in: answers resnet50")
    options = parser.parse_args()
    if options.only:
        check, name, *rest = options.only
        turn = (Path(rest[0]), int(rest[1])) if rest else ()
        print(getattr(Checks(options.rehearse), check)(name, *turn))
        return 0
    subprocess.run([COMMAND, "devices"], check=True)
    print("PyTorch", torch.__version__, flush=True)
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    with tempfile.TemporaryDirectory() as folder:
        outcomes = run_all(options.rehearse, Path(folder))
    print(f"{sum(outcomes)} passed, {outcomes.count(False)} failed")
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
