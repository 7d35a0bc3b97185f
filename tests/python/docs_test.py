"""The manual's examples run, and its links lead somewhere."""

import json
import re
from pathlib import Path

import numpy
import pytest
import safetensors.torch
import torch
from helpers import EXAMPLES, assert_same
from pages import run_page
from torch import nn
from torch.export import Dim

ROOT = EXAMPLES.parent
PAGES = ["README.md", "CHANGELOG.md"]
PAGES += [f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md"))]
# pretrained_test runs those that download a model.
DOWNLOADING = [
    f"docs/{name}.md" for name in "generation pipelines quantization walkthrough".split()
]


class Loss(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2))
        self.norm = nn.LayerNorm(2)

    def forward(self, x, target):
        return nn.functional.mse_loss(self.norm(self.net(x)), target)


class Encoder(nn.Embedding):
    def forward(self, ids, mask):
        return (super().forward(ids) * mask[..., None]).sum(1)


def save(module, args, name, **options):
    torch.export.save(torch.export.export(module, args, **options), name)


@pytest.fixture
def given(tmp_path, monkeypatch):
    """The files and variables that the pages speak of."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    loss, x, target = Loss(), torch.randn(4, 3), torch.randn(4, 2)
    encoder, ids = Encoder(9, 4), torch.randint(9, (2, 5))
    sizes = {0: Dim("batch"), 1: Dim("length")}
    save(loss, (x, target), "loss.pt2")
    save(loss.net, (x,), "model.pt2", dynamic_shapes=({0: Dim("batch")},))
    save(encoder, (ids, ids + 0), "encoder.pt2", dynamic_shapes=(sizes, sizes))
    Path("net.pt2").symlink_to("model.pt2")
    Path("llama.pt2").symlink_to("loss.pt2")
    numpy.save("x.npy", x.numpy())
    safetensors.torch.save_file(
        {"x": x.repeat(4, 1), "target": target.repeat(4, 1)}, "samples.safetensors"
    )
    for name in ("adamw.json", "layout.json"):
        Path(name).write_text(json.dumps({"optimizer": {"type": "adamw"}}))
    common = {"torch": torch, "safetensors": safetensors, "x": x, "target": target}
    common |= {"module": loss.net, "example": x, "array": x.numpy(), "batches": [(x, target)]}
    return lambda page: (
        common
        | {
            "docs/exporting.md": {"encoder": encoder, "ids": ids, "mask": ids + 0},
            "docs/gears.md": {"rows_250": torch.randn(250, 3), "run": lambda x, scale: x * scale},
            "docs/python.md": {"tokens": [x, x]},
            "docs/training.md": {"module": loss},
        }.get(page, {})
    )


def has_examples(page):
    return re.search(r"(?m)^```(python|sh|json|textproto)$", (ROOT / page).read_text())


@pytest.mark.parametrize("page", [p for p in PAGES if has_examples(p) and p not in DOWNLOADING])
def test_examples_run(page, given):
    names, count = run_page(page, **given(page))
    assert count > 0 or page in ("docs/cuda.md", "docs/npu.md", "docs/performance.md")
    if page in ("README.md", "docs/torch-compile.md"):
        assert_same(names["result"], names["module"](names["x"]))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_between_pages(page):
    for target, anchor in re.findall(
        r"\]\(([\w./-]+\.md|)(?:#([\w-]+))?\)", (ROOT / page).read_text()
    ):
        other = (ROOT / page).parent / target if target else ROOT / page
        assert other.exists() and (not anchor or anchor in anchors(other)), f"{target}#{anchor}"
