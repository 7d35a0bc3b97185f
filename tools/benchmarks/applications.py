"""Segmentation, retrieval, speech synthesis and a recurrent layer, for race.py."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import zoo
from torch import nn


class UNet(nn.Module):
    """Segments an image, with joins, transposed convolutions and group norms."""

    def __init__(self, widths: tuple[int, ...] = (24, 48, 96, 192)) -> None:
        super().__init__()

        def block(given: int, made: int) -> nn.Module:
            return nn.Sequential(
                nn.Conv2d(given, made, 3, padding=1), nn.GroupNorm(8, made), nn.SiLU()
            )

        self.down = nn.ModuleList(block(a, b) for a, b in zip((3, *widths), widths, strict=False))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 4, 2, 1) for w in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 21, 1)

    def forward(self, x: torch.Tensor) -> Any:
        skips: list[torch.Tensor] = []
        for block in self.down:
            skips.append(x := block(F.max_pool2d(x, 2) if skips else x))
        for grow, block, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([grow(x), skip], 1))
        return F.interpolate(self.head(x), scale_factor=2, mode="bilinear").softmax(1).max(1).values


class Retrieval(nn.Module):
    """Pools a user's history, scores 100,000 items and keeps the best."""

    def __init__(self) -> None:
        super().__init__()
        self.items = nn.Embedding(100_000, 64)
        self.tower = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 64))

    def forward(self, history: torch.Tensor) -> Any:
        return (
            (F.normalize(self.tower(self.items(history).mean(1))) @ self.items.weight.T)
            .topk(50)
            .values
        )


def vocoder() -> zoo.Case:
    model = zoo.FirstOutput(zoo.hf("SpeechT5HifiGan", upsample_initial_channel=256), "spectrogram")
    return model.eval(), (torch.randn(1, 50, 80),)


def gru() -> zoo.Case:
    return zoo.FirstOutput(nn.GRU(80, 256, 2, batch_first=True), "input").eval(), (
        torch.randn(1, 200, 80),
    )


MODELS: dict[str, Callable[[], zoo.Case]] = {
    "unet": lambda: (zoo.settle(UNet()), (torch.randn(1, 3, 160, 160),)),
    "retrieval": lambda: (Retrieval().eval(), (torch.randint(100_000, (16, 30)),)),
    "vocoder": vocoder,
    "gru": gru,
}
