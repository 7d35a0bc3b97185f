"""Exports models, runs the command, and compares results with eager PyTorch's."""

import atexit
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import geartrain
import torch
from torch.export import _patches
from torch.utils._pytree import tree_leaves

# The package holds a whole installation.
INSTALLATION = Path(geartrain.__file__).parent
EXAMPLES = Path(__file__).parents[2] / "examples"
RELEASES = sorted(Path(__file__).parents[1].glob("releases/[0-9]*"))

_HALF_TOLERANCE = {torch.float16: 4e-3, torch.bfloat16: 3e-2}
_SCRATCH = tempfile.mkdtemp(prefix="geartrain-tests-")
atexit.register(shutil.rmtree, _SCRATCH, ignore_errors=True)


class Function(torch.nn.Module):
    """A module without weights that calls `function`."""

    def __init__(self, function: Any) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any) -> Any:
        return self.function(*args)


def export_to_file(module: torch.nn.Module, args: tuple[Any, ...], **export_options: Any) -> Path:
    """The file that a user would bring, in a folder of its own."""
    path = Path(tempfile.mkdtemp(dir=_SCRATCH)) / "model.pt2"
    torch.export.save(torch.export.export(module, args, **export_options), path)
    return path


@contextlib.contextmanager
def recurrent_lengths_left_dynamic():
    """Export otherwise fixes the length that an LSTM or a GRU sees."""
    with (
        _patches.register_lstm_while_loop_decomposition(),
        _patches.register_gru_while_loop_decomposition(),
    ):
        yield


def ir_file(text: str) -> Path:
    """A file of IR text, which is given without its version line."""
    path = Path(tempfile.mkdtemp(dir=_SCRATCH)) / "model.ir"
    path.write_text(f"geartrain-ir 1\n{text}")
    return path


def config_file(config: Any) -> Path:
    path = Path(tempfile.mkdtemp(dir=_SCRATCH)) / "config.json"
    path.write_text(json.dumps(config))
    return path


def report(*arguments: Any, **options: Any) -> Any:
    """What a command prints with --json."""
    return json.loads(run_command(*arguments, "--json", **options).stdout)


def run_command(
    *arguments: Any, exit_code: int = 0, installation: Path = INSTALLATION, **options: Any
) -> subprocess.CompletedProcess[Any]:
    """Runs `geartrain`, and checks its exit code."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    command = [installation / "bin/geartrain", *map(str, arguments)]
    done = subprocess.run(command, check=False, timeout=300, **options)
    assert done.returncode == exit_code, f"exit code {done.returncode}: {done.stderr}"
    return done


def run_python(*lines: str) -> str:
    """What a fresh process prints, which must be nothing to standard error."""
    command = [sys.executable, "-c", "\n".join(lines)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


def assert_same(got: Any, want: Any, tolerance: float = 1e-4) -> None:
    """Same count, types and shapes; integers exact; floats within `tolerance` of their scale."""
    got, want = tree_leaves(got), tree_leaves(want)
    assert len(got) == len(want), f"{len(got)} results, expected {len(want)}"
    for mine, theirs in zip(got, want, strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert mine == theirs, f"{mine!r}, expected {theirs!r}"
        elif theirs.is_complex():
            planes = [torch.view_as_real(torch.as_tensor(z).resolve_conj()) for z in (mine, theirs)]
            assert_same(*planes, tolerance)
        elif not theirs.is_floating_point():
            torch.testing.assert_close(torch.as_tensor(mine), theirs)
        else:
            _assert_close_floats(torch.as_tensor(mine), theirs.detach(), tolerance)


def _assert_close_floats(got: torch.Tensor, want: torch.Tensor, tolerance: float) -> None:
    finite = want[want.isfinite()].double()
    scale = max(float(finite.abs().median()), 1e-2) if finite.numel() else 1.0
    allowed = max(tolerance, _HALF_TOLERANCE.get(want.dtype, 0.0))
    torch.testing.assert_close(got, want, rtol=allowed, atol=allowed * scale, equal_nan=True)
