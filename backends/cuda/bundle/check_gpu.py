#!/usr/bin/env python3
"""Checks the CUDA back end against PyTorch on a real GPU, and races it.

Each check is a process of its own, and they run side by side. A race that is ready has the others
paused while it is timed.
"""

import argparse
import fnmatch
import os
import signal
import sys
import tempfile
from pathlib import Path

import geartrain
from jobs import Job, Schedule

MODELS = ["bert_base", "llama_cache", "resnet50", "llama_one_token"]
SHARES = 16
SWEEPS = {"attention": 8, "convolution": 4, "matmul": 2}
# The most telling come first, but for the races, whose peers take longest to compile.
CHECKS = [
    "devices",
    *(f"race/{model}" for model in [*MODELS, "bert_base_b32", "resnet50_b32"]),
    *(f"answers/{model}/bfloat16" for model in MODELS),
    "masks/bfloat16",
    "mask_gradients/bfloat16",
    "fresh_inputs",
    "training/llama/bfloat16",
    "training/resnet/bfloat16",
    "compiled_attention/forward",
    "compiled_attention/backward",
    "compiled_moves",
    "capture",
    "streams",
    "gears",
    "cond",
    "exported_on_device",
    *(f"sweep/{op}/{seed}" for op, seeds in SWEEPS.items() for seed in range(seeds)),
    *(f"selftest/{share + 1}" for share in range(SHARES)),
    "training/llama/float32",
    "training/resnet/float32",
    *(f"answers/{model}/{dtype}" for dtype in ("float32", "float16") for model in MODELS),
    *(
        f"{kind}/{dtype}"
        for dtype in ("float32", "float16")
        for kind in ("masks", "mask_gradients")
    ),
]
NEED_A_GPU = {"capture", "compiled_moves", "streams"}
SHORT_REHEARSAL = ["devices", "race/llama_cache", "selftest/1"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="as in: race masks/bfloat16 'answers/*/float32'; by default all")
    add("--skip", nargs="+", default=[], metavar="NAME", help="checks to leave out")
    add("--list", action="store_true", help="print the names of the chosen checks, and run none")
    add("--limit", type=float, default=460, metavar="SECONDS", help="what is unfinished then fails")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)) * 3 // 2, help="checks at a time")
    add("--profile", type=Path, metavar="FOLDER", help="also give the races' times by kernel")
    add("--eager-only", action="store_true", help="race without waiting for torch.compile")
    add("--rehearse", action="store_true", help="tiny models, with PyTorch on the CPU")
    options = parser.parse_args()
    for pattern in [*options.names, *options.skip]:
        if not matching([pattern]):
            parser.error(f"no check is called '{pattern}'; --list names them")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


def matching(patterns: list[str]) -> list[str]:
    patterns = [*patterns, *(f"{pattern}/*" for pattern in patterns)]
    return [name for name in CHECKS if any(fnmatch.fnmatchcase(name, p) for p in patterns)]


def chosen_checks(options: argparse.Namespace) -> list[str]:
    names = options.names or (SHORT_REHEARSAL if options.rehearse else ["*"])
    left_out = {*matching(options.skip), *(NEED_A_GPU if options.rehearse else ())}
    return [name for name in matching(names) if name not in left_out]


def job_for(name: str, options: argparse.Namespace) -> Job:
    kind, _, share = name.partition("/")
    # Importing the package has told the command where this Python has NVIDIA's wheels.
    command = str(Path(geartrain.__file__).with_name("bin") / "geartrain")
    if kind == "devices":
        return Job(name, [command, "devices"], niceness=0)
    if kind == "selftest":
        part = ["--ops", "iota"] if options.rehearse else ["--share", f"{share}/{SHARES}"]
        return Job(name, [command, "selftest", "--device", "cuda", *part], niceness=10)
    script = [sys.executable, "-u", str(Path(__file__).with_name("run_check.py")), name]
    script += ["--rehearse"] if options.rehearse else []
    script += ["--eager-only"] if options.eager_only else []
    script += ["--profile", str(options.profile)] if options.profile else []
    return Job(name, script, niceness=0 if kind == "race" else 5)


def main() -> int:
    options = parse_options()
    names = chosen_checks(options)
    if options.list:
        print("\n".join(names))
        return 0
    if options.profile:
        options.profile.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    # As an exception, so that the checks are ended too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    with tempfile.TemporaryDirectory() as folder:
        jobs = [job_for(name, options) for name in names]
        failed = Schedule(jobs, options.jobs, options.limit, Path(folder)).run()
    if failed:
        print("failed:", *failed)
    print(f"{len(names) - len(failed)} passed, {len(failed)} failed")
    return 1 if failed or not names else 0


if __name__ == "__main__":
    sys.exit(main())
