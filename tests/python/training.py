"""Small training jobs, and eager PyTorch's way through them."""

import copy

import geartrain
import torch
import torch.nn.functional as F
from helpers import assert_same, export_to_file
from torch import nn

ADAMW = {"type": "adamw", "lr": 1e-2, "weight_decay": 0.1, "eps": 1e-4}


class Classifier(nn.Module):
    def __init__(self, *layers, **loss_options):
        super().__init__()
        self.net = nn.Sequential(*layers)
        self.loss_options = loss_options

    def forward(self, x, target):
        return F.cross_entropy(self.net(x).flatten(0, -2), target.flatten(), **self.loss_options)


class Formula(nn.Module):
    """Mixes the elements of function(*weights) into a loss."""

    def __init__(self, function, *weights):
        super().__init__()
        self.function = function
        self.weights = nn.ParameterList(weights)

    def forward(self):
        y = self.function(*self.weights).flatten()
        return (y * torch.linspace(1, 2, len(y), dtype=y.dtype)).sum()


class Block(nn.Module):
    def __init__(self, width, dropout=0.0):
        super().__init__()
        self.dropout = dropout
        self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(
            nn.RMSNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
            nn.Dropout(dropout),
        )

    def forward(self, x):
        q, k, v = (
            part.unflatten(-1, (2, -1)).transpose(1, 2)
            for part in self.qkv(self.norm(x)).chunk(3, -1)
        )
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=self.dropout)
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.mlp(x)


def language_model(layers=2, width=16, dropout=0.0):
    """Its embedding is tied to its head."""
    torch.manual_seed(0)
    blocks = nn.Sequential(*(Block(width, dropout) for _ in range(layers)))
    module = Classifier(nn.Embedding(23, width), blocks, nn.Linear(width, 23, bias=False))
    module.net[0].weight = module.net[2].weight
    return module


def tokens(batch=3, length=7):
    return torch.randint(23, (batch, length)), torch.randint(23, (batch, length))


def mlp():
    torch.manual_seed(0)
    return Classifier(nn.Linear(5, 19), nn.BatchNorm1d(19), nn.Tanh(), nn.Linear(19, 3))


def rows(batch=8):
    return torch.randn(batch, 5), torch.randint(3, (batch,))


def trainer_of(module, batch, config=None, dynamic_shapes=None, **options):
    path = export_to_file(module, batch, dynamic_shapes=dynamic_shapes)
    return geartrain.Trainer(path, config={"poison_memory": True, **(config or {})}, **options)


def assert_gradients(module, batch, trainer=None, tolerance=1e-4):
    """The loss, the gradients and the changed buffers are those of eager PyTorch."""
    trainer = trainer or trainer_of(module, batch)
    loss, gradients = trainer.gradients(*batch)
    module.zero_grad()
    want = module(*batch)
    want.backward()
    assert_same(torch.tensor(loss, dtype=want.dtype), want, tolerance)
    named = module.named_parameters(remove_duplicate=False)
    wanted = {name: weight.grad for name, weight in named if weight.grad is not None}
    assert gradients.keys() == wanted.keys()
    for name, gradient in wanted.items():
        assert_same(gradients[name], gradient, tolerance)
    assert_state(trainer, module, tolerance)


def assert_state(trainer, module, tolerance=1e-4):
    got, want = trainer.state_dict(), module.state_dict()
    assert got.keys() == want.keys()
    for name, tensor in want.items():
        assert_same(got[name], tensor, tolerance)


def assert_same_bits(got, want):
    assert got.keys() == want.keys()
    for name in want:
        assert torch.equal(got[name], want[name]), name


def torch_optimizer(settings, parameters):
    settings = copy.deepcopy(settings)
    kinds = {
        "sgd": torch.optim.SGD,
        "adam": torch.optim.Adam,
        "adamw": torch.optim.AdamW,
        "rmsprop": torch.optim.RMSprop,
    }
    return kinds[settings.pop("type")](parameters, **settings)
