"""Runs one of the checks that check_gpu.py lists, in this process."""

import argparse
import faulthandler
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import attention_checks
import call_checks
import compile_checks
import model_checks
import races
import sweeps
import torch
from bench import Bench

CHECKS: dict[str, Callable[..., None]] = {
    "answers": model_checks.answers,
    "capture": call_checks.capture,
    "compiled_attention": compile_checks.attention,
    "compiled_moves": compile_checks.moves,
    "cond": call_checks.cond,
    "exported_on_device": model_checks.exported_on_device,
    "fresh_inputs": call_checks.fresh_inputs,
    "gears": call_checks.gears,
    "mask_gradients": attention_checks.gradients,
    "masks": attention_checks.forward,
    "race": races.race,
    "streams": call_checks.streams,
    "sweep": sweeps.sweep,
    "training": model_checks.training,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--eager-only", action="store_true")
    parser.add_argument("--profile", type=Path)
    options = parser.parse_args()
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)
    warnings.simplefilter("ignore", FutureWarning)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    bench = Bench(options.rehearse, options.eager_only, options.profile)
    kind, *arguments = options.name.split("/")
    CHECKS[kind](bench, *arguments)
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
