"""Small mixtures of experts."""

import torch
import transformers
from torch import nn


class ByHand(nn.Module):
    """Sends each token to two of five experts."""

    def __init__(self, width=64):
        super().__init__()
        self.router = nn.Linear(width, 5)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))
            for _ in range(5)
        )

    def forward(self, x):
        weights, chosen = self.router(x).softmax(-1).topk(2)
        result = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            tokens, slots = torch.where(chosen == number)
            result.index_add_(0, tokens, expert(x[tokens]) * weights[tokens, slots, None])
        return result


class Grouped(nn.Module):
    """Mixtral's block, which transformers computes by grouped products."""

    def __init__(self, width=64, experts=5):
        super().__init__()
        config = transformers.MixtralConfig(
            vocab_size=8,
            hidden_size=width,
            intermediate_size=2 * width,
            num_hidden_layers=1,
            num_attention_heads=2,
            num_key_value_heads=2,
            num_local_experts=experts,
            initializer_range=0.1,
        )
        self.block = transformers.MixtralModel(config).layers[0].mlp

    def forward(self, x):
        return self.block(x[None])[0]
