"""One model for each of ten kinds of work, with seeded random weights.

They were fixed before geartrain first ran them, and must stay as they are.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import zoo
from torch import nn


class Detector(nn.Module):
    """SSDLite on MobileNetV3, up to its hundred best candidates."""

    def __init__(self) -> None:
        super().__init__()
        from torchvision.models.detection import ssdlite320_mobilenet_v3_large

        model = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None)
        self.backbone, self.head = model.backbone, model.head

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        found = self.head(list(self.backbone(image).values()))
        scores = found["cls_logits"].softmax(-1)[..., 1:].flatten(1).topk(100).values
        return torch.cat([scores, found["bbox_regression"].flatten(1)], 1)


class DiffusionBlock(nn.Module):
    def __init__(self, given: int, made: int, attends: bool) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, made, 3, padding=1))
            for width in (given, made)
        )
        self.time = nn.Linear(256, made)
        self.skip = nn.Conv2d(given, made, 1) if given != made else nn.Identity()
        self.attends, self.norm = attends, nn.GroupNorm(32, made)
        self.qkv, self.out = nn.Conv2d(made, 3 * made, 1), nn.Conv2d(made, made, 1)

    def forward(self, x: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        x = self.skip(x) + self.second(self.first(x) + self.time(time)[:, :, None, None])
        if not self.attends:
            return x
        q, k, v = self.qkv(self.norm(x)).flatten(2).chunk(3, 1)
        weights = (torch.einsum("bci,bcj->bij", q, k) * x.shape[1] ** -0.5).softmax(-1)
        return x + self.out(torch.einsum("bij,bcj->bci", weights, v).reshape(x.shape))


class Denoiser(nn.Module):
    """One step of a DDPM's U-Net."""

    def __init__(self) -> None:
        super().__init__()
        widths = (64, 128, 256)
        self.time = nn.Sequential(nn.Linear(64, 256), nn.SiLU(), nn.Linear(256, 256), nn.SiLU())
        self.stem = nn.Conv2d(3, 64, 3, padding=1)
        pairs = list(zip((64, *widths), widths, strict=False))
        self.down = nn.ModuleList(DiffusionBlock(a, b, b > 64) for a, b in pairs)
        self.shrink = nn.ModuleList(nn.Conv2d(w, w, 3, 2, 1) for w in widths)
        self.middle = DiffusionBlock(256, 256, True)
        self.up = nn.ModuleList(DiffusionBlock(2 * b, a, a > 64) for a, b in reversed(pairs))
        self.head = nn.Sequential(nn.GroupNorm(32, 64), nn.SiLU(), nn.Conv2d(64, 3, 3, padding=1))

    def forward(self, image: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
        angles = step[:, None] * torch.exp(torch.arange(32) * -0.29)
        time, x, skips = self.time(torch.cat([angles.sin(), angles.cos()], 1)), self.stem(image), []
        for block, shrink in zip(self.down, self.shrink, strict=True):
            skips.append(block(x, time))
            x = shrink(skips[-1])
        x = self.middle(x, time)
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2.0), skips.pop()], 1), time)
        return self.head(x)


class GraphAttention(nn.Module):
    """Three layers of a GAT, with the scatters that PyTorch Geometric uses."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(given, 64) for given in (128, 64, 64))
        self.scores = nn.Parameter(torch.randn(3, 2, 4, 16) * 0.3)

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        source, target = edges[0], edges[1]
        for layer, (of_source, of_target) in zip(self.layers, self.scores, strict=True):
            h = layer(x).view(-1, 4, 16)
            score = F.leaky_relu((h * of_source).sum(-1)[source] + (h * of_target).sum(-1)[target])
            spread, zeros = target[:, None].expand_as(score), x.new_zeros(len(x), 4)
            weight = (score - zeros.scatter_reduce(0, spread, score, "amax")[target]).exp()
            weight = weight / zeros.scatter_add(0, spread, weight)[target]
            messages = (h[source] * weight[..., None]).flatten(1)
            sums = x.new_zeros(len(x), 64).scatter_add(0, target[:, None].expand(-1, 64), messages)
            x = F.elu(sums)
        return x.log_softmax(-1)


class Dlrm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.EmbeddingBag(20000, 32, mode="sum") for _ in range(26))
        self.bottom, self.top = self.layers(13, 512, 256, 32), self.layers(383, 512, 256, 64)
        self.head = nn.Linear(64, 1)
        self.pairs = nn.Buffer(torch.tril_indices(27, 27, -1))

    @staticmethod
    def layers(*widths: int) -> nn.Module:
        pairs = zip(widths, widths[1:], strict=False)
        return nn.Sequential(*(m for a, b in pairs for m in (nn.Linear(a, b), nn.ReLU())))

    def forward(self, dense: torch.Tensor, sparse: torch.Tensor) -> torch.Tensor:
        x = self.bottom(dense)
        rows = torch.stack([x, *(table(sparse[i]) for i, table in enumerate(self.tables))], 1)
        products = (rows @ rows.mT)[:, self.pairs[0], self.pairs[1]]
        return self.head(self.top(torch.cat([x, products], 1))).sigmoid()


def video() -> zoo.Case:
    from torchvision.models.video import r2plus1d_18

    clip = torch.randn(1, 3, 8, 64, 64)
    return zoo.settle(r2plus1d_18(), clip), (clip,)


class SuperResolution(nn.Module):
    """EDSR's baseline, which doubles each side."""

    def __init__(self) -> None:
        super().__init__()

        def conv(given: int = 64, made: int = 64) -> nn.Module:
            return nn.Conv2d(given, made, 3, padding=1)

        self.stem, self.join = conv(3), conv()
        self.blocks = nn.ModuleList(nn.Sequential(conv(), nn.ReLU(), conv()) for _ in range(16))
        self.head = nn.Sequential(conv(made=256), nn.PixelShuffle(2), conv(made=3))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = start = self.stem(image)
        for block in self.blocks:
            x = x + block(x)
        return self.head(start + self.join(x))


def own(kind: Callable[[], nn.Module], *args: torch.Tensor) -> zoo.Case:
    return zoo.settle(kind(), *args), args


def forecaster() -> zoo.Case:
    import transformers

    config = transformers.PatchTSTConfig(
        num_input_channels=7, context_length=336, patch_length=16, patch_stride=8,
        prediction_length=96,
    )  # fmt: skip
    model = zoo.FirstOutput(transformers.PatchTSTForPrediction(config), "past_values")
    return own(lambda: model, torch.randn(4, 336, 7))


def published(name: str, keyword: str, x: torch.Tensor, **config: Any) -> zoo.Case:
    return zoo.FirstOutput(zoo.hf(name, **config), keyword).eval(), (x,)


MODELS: dict[str, Callable[[], zoo.Case]] = {
    "detection": lambda: own(Detector, torch.randn(1, 3, 320, 320)),
    "depth": lambda: published(
        "DepthAnythingForDepthEstimation", "pixel_values", torch.randn(1, 3, 252, 252)
    ),
    "diffusion": lambda: own(Denoiser, torch.randn(1, 3, 64, 64), torch.tensor([37.0])),
    "speech": lambda: published("Wav2Vec2ForCTC", "input_values", torch.randn(1, 32000)),
    "time_series": forecaster,
    "graphs": lambda: own(
        GraphAttention, torch.randn(10000, 128), torch.randint(10000, (2, 100000))
    ),
    "recommendation": lambda: own(Dlrm, torch.randn(256, 13), torch.randint(20000, (26, 256, 4))),
    "three_d": video,
    "state_space": lambda: published(
        "MambaModel", "input_ids", zoo.tokens(1, 32), num_hidden_layers=4, use_cache=False
    ),
    "super_resolution": lambda: own(SuperResolution, torch.randn(1, 3, 64, 64)),
}  # fmt: skip
