"""A pass is its folder: deleting that removes the pass, with no rebuild.

Each installed pass has a job here in which it changes the graph. Without the pass that job gives
PyTorch's answer all the same, or fails with a message that names what is missing.
"""

import contextlib
import shutil
from dataclasses import dataclass, field
from functools import cache

import pytest
import torch
from experts import Grouped
from helpers import INSTALLATION, assert_same, config_file, export_to_file, report, run_command
from ranks import launch
from safetensors.torch import load_file, save_file
from torch import nn

ROWS = 4
SGD = {"optimizer": {"type": "sgd", "lr": 1.0}}
RANKS = {**SGD, "enable_mpi": True}
GEARS = {"shape_handling": [{"type": "BATCHSIZE", "gears": [3]}]}


def passes(installation):
    plugins = report("plugins", installation=installation)["plugins"]
    return {plugin["name"] for plugin in plugins if plugin["kind"] == "pass"}


PASSES = passes(INSTALLATION)


class Images(nn.Sequential):
    def __init__(self):
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(2)
        super().__init__(*layers, nn.Linear(16, 6), nn.GELU(), nn.LayerNorm(6))
        self(self.example() * 2 + 1)  # Gives the batch norm statistics.

    def example(self):
        return torch.randn(ROWS, 3, 10, 10)


class Wide(nn.Linear):
    """Its weights fit bfloat16, the CPU declines its softmax, and its mean needs the true rows."""

    def __init__(self):
        super().__init__(256, 256)
        self.bfloat16().float()

    def forward(self, input):
        return super().forward(input).double().softmax(1).mean(0)

    def example(self):
        return torch.randn(ROWS, 256)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = nn.Linear(4, 8), nn.Linear(4, 8)

    def forward(self, input):
        return self.gate(input).sigmoid() * self.up(input)

    def example(self):
        return torch.randn(ROWS, 4)


class Masked(nn.Module):
    def forward(self, input):
        x, keeps = input.half(), input[:, :, :1] > -1
        for _ in range(2):
            x = nn.functional.scaled_dot_product_attention(x, x, x, keeps)
        return x.float()

    def example(self):
        return torch.randn(ROWS, 1, 4, 4)


class Selective(nn.Module):
    def forward(self, input):
        return input[input > 0]

    def example(self):
        return torch.randn(ROWS, 4)


class Loss(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh())

    def forward(self, input):
        return self.net(input).square().mean()

    def example(self):
        return torch.randn(ROWS, 4)


class Classes(Loss):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 1 << 15)

    def forward(self, input):
        rows = input.repeat(64, 1)
        return nn.functional.cross_entropy(self.net(rows), rows.argmax(1))


class Sequences(Loss):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4), nn.LayerNorm(4))

    def example(self):
        return torch.randn(ROWS, 4, 4)


class Experts(Loss):
    def __init__(self):
        super().__init__()
        self.net = Grouped(width=4, experts=4)


@dataclass
class Job:
    model: type
    config: dict = field(default_factory=dict)
    ranks: int = 1
    parts: int = 1  # Of the batch, in training.
    dynamic: bool = False
    tolerance: float = 1e-4
    error: str | None = None  # Without the pass.
    note: str | None = None  # What a pass that only looks at the graph leaves in it.
    device: str = "auto"


JOBS = {
    "additive_masks": Job(
        Masked,
        {"enabled_passes": ["additive_masks"]},
        tolerance=4e-3,
        error="additive_masks",
        device="reference",  # The CPU widens half-precision attention.
    ),
    "autodiff": Job(Loss, SGD, error="training needs a pass of the stage DIFFERENTIATE"),
    "chunked_loss": Job(Classes, SGD),
    "context_parallel": Job(Sequences, {**RANKS, "cp_size": 2}, 2, error="cp_size needs its pass"),
    "data_parallel": Job(Loss, RANKS, 2, parts=2, error="needs a pass that averages the gradients"),
    "data_sizes": Job(Selective, error="data_size"),
    "decompose": Job(Wide),
    "expert_parallel": Job(Experts, {**RANKS, "ep_size": 2}, 2, 2, error="ep_size needs its pass"),
    "fusion": Job(Images),
    "gears": Job(Wide, {"shape_handling": [{"type": "BATCHSIZE", "gears": [8]}]}, dynamic=True),
    "layout": Job(Images),
    "means": Job(Loss, {**SGD, "accumulation_steps": 2}, parts=2, dynamic=True),
    "merge_products": Job(Gated, {"enabled_passes": ["merge_products"]}, error="merge_products"),
    "narrow_weights": Job(Wide),
    "optimizer": Job(Loss, SGD, error="unknown key 'optimizer'"),
    "overlap": Job(Loss, RANKS, 2, parts=2),
    "pipeline": Job(Loss, {**RANKS, "pp_size": 2}, 2, error="pp_size needs its pass"),
    "precision": Job(
        Loss,
        {**SGD, "compute_dtype": "bfloat16"},
        tolerance=3e-2,
        error="unknown key 'compute_dtype'",
    ),
    "quantize": Job(
        Wide, {"quantize": {"weights": "int8"}}, tolerance=1e-2, error="unknown key 'quantize'"
    ),
    "recompute": Job(Loss, {**SGD, "recompute": ["net"]}, error="unknown key 'recompute'"),
    "rows": Job(Images, GEARS, dynamic=True, note="rows.output_axes"),
    "schedule": Job(Loss, SGD),
    "sequence_parallel": Job(Sequences, {**RANKS, "tp_size": 2}, 2),
    "simplify": Job(Images),
    "specialize": Job(Images, GEARS, dynamic=True, error="no pass of the stage SPECIALIZE"),
    "tensor_parallel": Job(Loss, {**RANKS, "tp_size": 2}, 2),
}


@cache
def exported(model, dynamic=False, rows=ROWS):
    """The file, with its inputs beside it, and PyTorch's result or its weights after a step."""
    torch.manual_seed(0)
    module = model().eval()
    x = module.example()
    shapes = ({0: torch.export.Dim("rows", max=64)},) if dynamic else None
    path = export_to_file(module, (x[:rows].clone(),), dynamic_shapes=shapes)
    save_file({"input": x}, path.with_name("in"))
    if not issubclass(model, Loss):
        return path, {"output_0": module(x)}
    module(x).backward()
    return path, {name: weight - weight.grad for name, weight in module.named_parameters()}


def run(job, installation, folder):
    """The finished process, and the file with its answer."""
    path, _ = exported(job.model, job.dynamic, ROWS // job.parts)
    if issubclass(job.model, Loss):
        options = ["--data", path.with_name("in"), "--checkpoint", folder]
        words, answer = ["train", path, *options], folder / "latest/model.safetensors"
    else:
        words, answer = ["run", path, "--inputs", path.with_name("in"), "--outputs", folder], folder
    words += ["--device", job.device]
    command = installation / "bin/geartrain", *words, "--config", config_file(job.config)
    return launch(job.ranks, *command), answer


def assert_right(job, done, answer):
    assert done.returncode == 0, done.stderr
    got = load_file(answer)
    for name, want in exported(job.model, job.dynamic, ROWS // job.parts)[1].items():
        assert_same(got[name], want, job.tolerance)


def optimized(job, installation=INSTALLATION):
    path, _ = exported(job.model, job.dynamic, ROWS // job.parts)
    options = [
        "--config",
        config_file(job.config),
        "--world-size",
        job.ranks,
        "--device",
        job.device,
    ]
    options += ["--train"] if issubclass(job.model, Loss) else []
    return report("opt", path, *options, installation=installation)


@pytest.fixture(scope="module")
def without(tmp_path_factory):
    """Gives a copy of the installation that lacks one plugin's folder."""
    root = tmp_path_factory.mktemp("installation")
    copy = shutil.copytree(INSTALLATION, root / "copy")
    plugins = copy / "lib/geartrain/plugins"

    @contextlib.contextmanager
    def moved_away(name):
        for folder in (plugins, plugins / name):
            folder.chmod(0o755)
        (plugins / name).rename(root / name)
        try:
            yield copy
        finally:
            (root / name).rename(plugins / name)

    return moved_away


def test_every_installed_pass_has_a_job():
    assert set(JOBS) == PASSES


@pytest.mark.parametrize("name", sorted(JOBS))
def test_a_job_that_the_pass_changes_holds_without_it_or_says_what_is_missing(
    name, without, tmp_path
):
    job = JOBS[name]
    whole = optimized(job)
    changes = [entry["changed"] for entry in whole["passes"] if entry["name"] == name]
    assert changes
    assert job.note in whole["after"] if job.note else any(changes)
    assert_right(job, *run(job, INSTALLATION, tmp_path / "with"))

    with without(name) as installation:
        assert passes(installation) == PASSES - {name}
        done, answer = run(job, installation, tmp_path / "without")
    if job.error is None:
        assert_right(job, done, answer)
    else:
        assert done.returncode != 0 and job.error in done.stderr, done.stderr


@pytest.mark.parametrize("name", sorted(JOBS))
def test_a_plain_model_needs_no_pass(name, without, tmp_path):
    with without(name) as installation:
        assert_right(Job(Images), *run(Job(Images), installation, tmp_path / "out"))


@pytest.mark.parametrize("name", sorted(set(JOBS) - {"autodiff", "data_parallel", "specialize"}))
def test_the_other_passes_do_without_the_keys_of_a_deleted_one(name, without):
    job = Job(Loss, {"tp_size": 2, "memory_budget": 1 << 30}, ranks=4, dynamic=True)
    with without(name) as installation:
        ran = {entry["name"] for entry in optimized(job, installation)["passes"]}
    assert name not in ran
    assert ran >= {"means", "tensor_parallel", "data_parallel", "recompute", "overlap"} - {name}


def test_a_deleted_pass_no_longer_runs_until_its_folder_is_named(without):
    def inspected(*options, **where):
        path, _ = exported(Images)
        return run_command("inspect", path, "--ir=optimized", *options, **where).stdout

    folder = INSTALLATION / "lib/geartrain/plugins/fusion"
    assert "fusion(" in inspected()
    with without("fusion") as installation:
        assert "fusion(" not in inspected(installation=installation)
        assert "fusion(" in inspected("--plugin-dir", folder, installation=installation)
