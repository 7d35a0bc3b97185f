"""BERT-base, ResNet-50 and a Llama of SmolLM2-135M's sizes, and the checks' small modules.

They need no other package. `small` shrinks them for a rehearsal.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Gives new arguments for the call with this number.
Inputs = Callable[[int], tuple[Tensor, ...]]
Case = tuple[nn.Module, Inputs]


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


class Cache(nn.Module):
    """It starts with random contents, as if a prompt had filled it."""

    def __init__(self, heads: int, capacity: int, depth: int) -> None:
        super().__init__()
        self.keys, self.values = (nn.Buffer(torch.randn(1, heads, capacity, depth)) for _ in "kv")

    def forward(self, places: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        return self.keys.index_copy_(2, places, keys), self.values.index_copy_(2, places, values)


class DecoderLayer(nn.Module):
    def __init__(self, width: int, depth: int, hidden: int, capacity: int) -> None:
        super().__init__()
        self.depth = depth
        self.cache = Cache(width // 3 // depth, capacity, depth) if capacity else None
        self.q, self.k, self.v, self.out, self.gate, self.up = (
            nn.Linear(width, size, bias=False)
            for size in (width, width // 3, width // 3, width, hidden, hidden)
        )
        self.down = nn.Linear(hidden, width, bias=False)
        self.first, self.second = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)

    def forward(
        self, x: Tensor, cos: Tensor, sin: Tensor, places: Tensor, visible: Tensor | None
    ) -> Tensor:
        def rotated(y: Tensor) -> Tensor:
            low, high = y.chunk(2, -1)
            return y * cos + torch.cat([-high, low], -1) * sin

        y = self.first(x)
        q, k, v = (split_heads(layer(y), self.depth) for layer in (self.q, self.k, self.v))
        q, k = rotated(q), rotated(k)
        if self.cache is not None:
            k, v = self.cache(places, k, v)
        mixed = F.scaled_dot_product_attention(
            q, k, v, visible, is_causal=visible is None, enable_gqa=True
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        y = self.second(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Llama(nn.Module):
    def __init__(self, words: int, width: int, depth: int, layers: int, capacity: int = 0) -> None:
        super().__init__()
        self.depth, self.capacity = depth, capacity
        self.words, self.norm = nn.Embedding(words, width), nn.RMSNorm(width, 1e-5)
        nn.init.normal_(self.words.weight, std=0.02)
        self.layers = nn.ModuleList(
            DecoderLayer(width, depth, 8 * width // 3, capacity) for _ in range(layers)
        )

    def forward(self, ids: Tensor, places: Tensor) -> Tensor:
        x = self.words(ids)
        rates = 1e4 ** (-torch.arange(0, self.depth, 2, device=x.device) / self.depth)
        angles = (places[:, None] * rates).repeat(1, 2)
        cos, sin, visible = angles.cos().to(x.dtype), angles.sin().to(x.dtype), None
        if self.capacity:
            visible = (torch.arange(self.capacity, device=x.device) <= places[:, None])[None, None]
        for layer in self.layers:
            x = layer(x, cos, sin, places, visible)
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


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Tensor) -> Any:
        return self.function(*args)


class SquaredOutput(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, *args: Tensor) -> Tensor:
        result = self.net(*args)
        wide = result.float() if result.dtype == torch.bfloat16 else result
        return (wide - 1).square().mean()


class Attention(nn.Module):
    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal = causal

    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v, mask, is_causal=self.causal, enable_gqa=True)


class Learned(nn.Module):
    """A loss whose gradient with respect to the function's result is `slope`."""

    def __init__(self, function: Callable[..., Tensor], weights: list[Tensor]) -> None:
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(weights)

    def forward(self, slope: Tensor, *fixed: Tensor) -> Tensor:
        return (self.function(*self.weights, *fixed) * slope).float().sum()


class Branching(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def logarithmic(self, x: Tensor) -> Tensor:
        return self.layer(x.log()).square()

    def linear(self, x: Tensor) -> Tensor:
        return x * self.layer.bias + self.layer.weight[0]

    def forward(self, x: Tensor) -> Tensor:
        return torch.cond(x.min() > 0, self.logarithmic, self.linear, (x,))


def tokens(module: nn.Module, length: int, batch: int = 1) -> Tensor:
    return torch.randint(module.words.num_embeddings, (batch, length))


def bert(small: bool, batch: int = 1) -> Case:
    length = 8 if small else 128
    module = Bert(50, 8, 4, 1) if small else Bert(30522, 768, 64, 12)
    mask = torch.arange(length).repeat(batch, 1) < length * 7 // 8
    return module, lambda _: (tokens(module, length, batch), mask)


def llama_one_token(small: bool) -> Case:
    module = Llama(50, 12, 4, 1) if small else Llama(49152, 576, 64, 30)
    return module, lambda _: (tokens(module, 1), torch.arange(1))


def llama_cache(small: bool) -> Case:
    module = Llama(50, 12, 4, 1, 16) if small else Llama(49152, 576, 64, 30, 1024)

    def inputs(call: int) -> tuple[Tensor, ...]:
        # Runs of four successive tokens, which start at 0 and spread over the whole cache.
        place = (call // 4 * 23 * module.capacity // 32 + call % 4) % module.capacity
        return tokens(module, 1), torch.tensor([place])

    return module, inputs


def short_llama(small: bool) -> Case:
    module, length = (Llama(50, 12, 4, 1), 9) if small else (Llama(512, 384, 64, 2), 96)
    return module, lambda _: (tokens(module, length), torch.arange(length))


def resnet(stem: int, stages: list[int], batch: int, side: int) -> Case:
    layers, inputs = [normed_conv(3, stem, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], stem
    for stage, blocks in enumerate(stages):
        for block in range(blocks):
            layers.append(Bottleneck(inputs, stem << stage, 2 if stage > 0 and block == 0 else 1))
            inputs = 4 * stem << stage
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))
    module(torch.randn(4, 3, side, side))  # Gives the norms their statistics.
    return module, lambda _: (torch.randn(batch, 3, side, side),)


def resnet50(small: bool, batch: int = 1) -> Case:
    return resnet(4, [1], batch, 16) if small else resnet(64, [3, 4, 6, 3], batch, 224)


def short_resnet(small: bool) -> Case:
    return resnet(4, [1], 2, 16) if small else resnet(16, [1, 1], 4, 32)


MODELS: dict[str, Callable[[bool], Case]] = {
    "bert_base": bert,
    "bert_base_b32": lambda small: bert(small, 2 if small else 32),
    "llama_cache": llama_cache,
    "llama_one_token": llama_one_token,
    "resnet50": resnet50,
    "resnet50_b32": lambda small: resnet50(small, 2 if small else 32),
}
