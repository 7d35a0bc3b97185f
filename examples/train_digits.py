"""Trains a small CNN on digits that it draws itself, and writes digits.pt2 and digits.npy.

Usage: python examples/train_digits.py [FOLDER]
"""

import sys
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import nn

SIDE = 20
SAMPLE = [3, 1, 4, 1, 5, 9, 2, 6]

# Each digit is one pen stroke through points "xy" of a grid 5 wide and 9 high.
STROKES = [
    "10 30 42 46 38 18 06 02 10",
    "12 20 28",
    "01 10 30 41 43 08 48",
    "00 30 42 24 46 38 08",
    "38 30 05 45",
    "40 00 03 33 45 47 38 08",
    "30 11 04 07 18 38 46 34 04",
    "00 40 18",
    "24 02 10 30 42 24 06 18 38 46 24",
    "44 14 02 10 30 41 44 37 18",
]


def draw(digit: int, count: int) -> torch.Tensor:
    """Noisy images of one digit, each in a different hand."""
    grid = torch.tensor([[int(x), int(y)] for x, y in map(tuple, STROKES[digit].split())])
    points = (grid - torch.tensor([2, 4])) * 1.6 + 0.5 * torch.randn(count, len(grid), 2)
    slant = torch.eye(2) + 0.12 * torch.randn(count, 2, 2)
    points = points @ slant + torch.randn(count, 1, 2) + (SIDE - 1) / 2

    start, step = points[:, :-1, None], points.diff(dim=1)[:, :, None]
    pixels = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).flip(1)
    along = ((pixels - start) * step).sum(-1, keepdim=True) / step.square().sum(-1, keepdim=True)
    distance = (pixels - start - along.clamp(0, 1) * step).norm(dim=-1).amin(1)
    ink = (1.5 - distance).clamp(0, 1).view(count, 1, SIDE, SIDE)
    return ink + 0.15 * torch.randn_like(ink)


def dataset(per_digit: int) -> tuple[torch.Tensor, torch.Tensor]:
    images = torch.cat([draw(digit, per_digit) for digit in range(10)])
    return images, torch.arange(10).repeat_interleave(per_digit)


def block(channels_in: int, channels_out: int) -> nn.Module:
    convolution = nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels_out), nn.ReLU(), nn.MaxPool2d(2))


class DigitReader(nn.Module):
    """Gives each image's digit, and the probability that it is right."""

    def __init__(self) -> None:
        super().__init__()
        head = nn.Linear(16 * (SIDE // 4) ** 2, 10)
        self.scores = nn.Sequential(block(1, 8), block(8, 16), nn.Flatten(), head)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        probabilities = self.scores(images).softmax(-1)
        return probabilities.argmax(-1), probabilities.amax(-1)


def train(reader: DigitReader) -> None:
    images, labels = dataset(500)
    optimizer = torch.optim.Adam(reader.parameters(), lr=2e-3)
    for _ in range(4):
        for batch in torch.randperm(len(labels)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(reader.scores(images[batch]), labels[batch]).backward()
            optimizer.step()
    reader.eval()


def strip_folders(program: Any) -> None:
    """An export records source files by their full paths, which nobody else needs to see."""
    packages, here = Path(torch.__file__).parents[1], Path(__file__).parent
    for node in program.graph.nodes:
        if trace := node.meta.get("stack_trace"):
            trace = trace.replace(str(packages), packages.name)
            node.meta["stack_trace"] = trace.replace(str(here), here.name)


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    torch.manual_seed(0)
    reader = DigitReader()
    train(reader)
    images, labels = dataset(100)
    print(f"accuracy on new images: {(reader(images)[0] == labels).float().mean():.1%}")

    sample = torch.cat([draw(digit, 1) for digit in SAMPLE])
    print("PyTorch reads the sample as", *(result.tolist() for result in reader(sample)))
    batch = torch.export.Dim("batch", max=4096)
    program = torch.export.export(reader, (sample,), dynamic_shapes={"images": {0: batch}})
    strip_folders(program)
    torch.export.save(program, folder / "digits.pt2")
    numpy.save(folder / "digits.npy", sample.numpy())


if __name__ == "__main__":
    main()
