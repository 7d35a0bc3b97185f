"""BERT-base, ResNet-50 and a Llama of SmolLM2-135M's sizes, in plain PyTorch.

They need no other package. `small` shrinks them for a rehearsal.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Case = tuple[nn.Module, tuple[Tensor, ...]]


def split_heads(x: Tensor, depth: int) -> Tensor:
    return x.unflatten(-1, (-1, depth)).transpose(1, 2)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.depth = depth
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (split_heads(layer(x), self.depth) for layer in (self.q, self.k, self.v))
        mixed = F.scaled_dot_product_attention(q, k, v, mask)
        x = self.first(x + self.out(mixed.transpose(1, 2).flatten(2)))
        return self.second(x + self.mlp(x))


class Bert(nn.Module):
    def __init__(self, words: int, width: int, depth: int, layers: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(512, width)
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(EncoderLayer(width, depth) for _ in range(layers))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        x = self.norm(self.words(ids) + self.places.weight[: ids.shape[1]])
        for layer in self.layers:
            x = layer(x, mask[:, None, None])
        return x


class DecoderLayer(nn.Module):
    def __init__(self, width: int, depth: int, hidden: int) -> None:
        super().__init__()
        self.depth = depth
        self.q, self.k, self.v, self.out, self.gate, self.up = (
            nn.Linear(width, size, bias=False)
            for size in (width, width // 3, width // 3, width, hidden, hidden)
        )
        self.down = nn.Linear(hidden, width, bias=False)
        self.first, self.second = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        def rotated(y: Tensor) -> Tensor:
            low, high = y.chunk(2, -1)
            return y * cos + torch.cat([-high, low], -1) * sin

        y = self.first(x)
        q, k, v = (split_heads(layer(y), self.depth) for layer in (self.q, self.k, self.v))
        mixed = F.scaled_dot_product_attention(
            rotated(q), rotated(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        y = self.second(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Llama(nn.Module):
    def __init__(self, words: int, width: int, depth: int, layers: int) -> None:
        super().__init__()
        self.depth = depth
        self.words, self.norm = nn.Embedding(words, width), nn.RMSNorm(width, 1e-5)
        nn.init.normal_(self.words.weight, std=0.02)
        self.layers = nn.ModuleList(
            DecoderLayer(width, depth, 8 * width // 3) for _ in range(layers)
        )

    def forward(self, ids: Tensor, places: Tensor) -> Tensor:
        x = self.words(ids)
        rates = 1e4 ** (-torch.arange(0, self.depth, 2, device=x.device) / self.depth)
        angles = (places[:, None] * rates).repeat(1, 2)
        for layer in self.layers:
            x = layer(x, angles.cos().to(x.dtype), angles.sin().to(x.dtype))
        return F.linear(self.norm(x), self.words.weight)


def normed_conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=1))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *(normed_conv(inputs, width, 1), nn.ReLU()),
            *(normed_conv(width, width, 3, stride), nn.ReLU()),
            normed_conv(width, 4 * width, 1),
        )
        nn.init.constant_(self.path[-1][1].weight, 0.2)
        self.skip = (
            nn.Identity() if inputs == 4 * width else normed_conv(inputs, 4 * width, 1, stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.path(x) + self.skip(x))


def bert(small: bool) -> Case:
    length = 8 if small else 128
    module = Bert(50, 8, 4, 1) if small else Bert(30522, 768, 64, 12)
    return module, (torch.randint(50, (1, length)), torch.arange(length)[None] < length * 7 // 8)


def llama(small: bool, length: int = 1) -> Case:
    module = Llama(50, 12, 4, 1) if small else Llama(49152, 576, 64, 30)
    return module, (torch.randint(50, (1, length)), torch.arange(length))


def resnet(small: bool) -> Case:
    stem, side, stages = (4, 16, [1]) if small else (64, 224, [3, 4, 6, 3])
    layers, inputs = [normed_conv(3, stem, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], stem
    for stage, blocks in enumerate(stages):
        for block in range(blocks):
            layers.append(Bottleneck(inputs, stem << stage, 2 if stage > 0 and block == 0 else 1))
            inputs = 4 * stem << stage
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))
    module(torch.randn(4, 3, side, side))  # Gives the norms their statistics.
    return module, (torch.randn(1, 3, side, side),)


MODELS: dict[str, Callable[[bool], Case]] = {
    "bert_base": bert,
    "resnet50": resnet,
    "llama_one_token": llama,
}
