"""What a training step does by itself to need less memory."""

from functools import partial

import geartrain
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from training import assert_gradients, trainer_of

CLASSES = 16411


def focal(logits, target):
    losses = F.cross_entropy(logits.flatten(0, 1), target.flatten(), reduction="none")
    return (losses * (1 - (-losses).exp())).mean()


def plain(logits, target, **options):
    return F.cross_entropy(logits.flatten(0, 1), target.flatten(), **options)


class Head(nn.Module):
    def __init__(self, loss, bias=False, frozen=False):
        super().__init__()
        torch.manual_seed(0)
        self.loss = loss
        self.embedding, self.mix = nn.Embedding(CLASSES, 8), nn.Linear(8, 8)
        self.head = nn.Linear(8, CLASSES, bias)
        self.head.weight = self.embedding.weight.requires_grad_(not frozen)

    def forward(self, tokens, target):
        return self.loss(self.head(self.mix(self.embedding(tokens))), target)


def text(batch=3):
    tokens, target = torch.randint(CLASSES, (2, batch, 367))
    return tokens.clone(), target.where(torch.rand(batch, 367) > 0.2, -100)


def is_chunked(trainer, module, config=None, sizes=None):
    whole = trainer_of(
        module, text(), {**(config or {}), "disabled_passes": ["chunked_loss"]}, sizes
    )
    return trainer.memory()["arena_bytes"] < 0.55 * whole.memory()["arena_bytes"]


HEADS = {
    "plain": (plain,),
    "bias": (plain, True),
    "frozen": (plain, False, True),
    "smoothed": (partial(plain, label_smoothing=0.1),),
    "weighted": (
        lambda logits, target: plain(logits, target, weight=torch.linspace(1, 2, CLASSES)),
    ),
    "capped": (lambda logits, target: plain((logits / 5).tanh() * 5, target),),
    "shifted": (lambda logits, target: plain(logits[:, :-1], target[:, 1:]),),
}


@pytest.mark.parametrize("name", HEADS)
def test_large_logits_are_never_whole(name):
    module, batch = Head(*HEADS[name]), text()
    trainer = trainer_of(module, batch)
    assert is_chunked(trainer, module)
    assert_gradients(module, batch, trainer)


def test_a_loss_whose_gradient_needs_the_losses_keeps_its_logits():
    module, batch = Head(focal), text()
    trainer = trainer_of(module, batch)
    assert not is_chunked(trainer, module)
    assert_gradients(module, batch, trainer)


def test_chunks_take_padded_rows_and_report_a_stray_label():
    module, sizes = Head(plain, bias=True), {0: Dim("batch", max=8)}
    config = {"shape_handling": [{"type": "BATCHSIZE", "gears": [3]}], "strict_gears": True}
    trainer = trainer_of(module, text(), config, (sizes, sizes))
    assert_gradients(module, text(batch=2), trainer)
    assert is_chunked(trainer, module, config, (sizes, sizes))
    tokens, target = text()
    target[1, 200] = CLASSES
    with pytest.raises(geartrain.Error, match="out of range"):
        trainer.gradients(tokens, target)


class Normalized(nn.Sequential):
    def __init__(self, depth=6, bias=True):
        blocks = (
            (nn.Conv2d(8, 8, 1, bias=bias), nn.BatchNorm2d(8), nn.Hardswish()) for _ in range(depth)
        )
        super().__init__(*(layer for block in blocks for layer in block))

    def forward(self, x):
        return super().forward(x).square().mean()


def test_activations_after_a_norm_are_computed_again_with_the_same_bits():
    module, batch = Normalized(), (torch.randn(4, 8, 192, 192),)
    lean = trainer_of(module, batch)
    kept = trainer_of(module, batch, {"disabled_passes": ["recompute"]})
    assert lean.memory()["arena_bytes"] < 0.6 * kept.memory()["arena_bytes"]
    got, want = (trainer.gradients(*batch)[1] for trainer in (lean, kept))
    assert all(torch.equal(got[name], want[name]) for name in want)


def test_bfloat16_activations_are_kept_in_bfloat16():
    module, batch = Normalized(depth=16, bias=False), (torch.randn(4, 8, 192, 192),)
    wide, narrow = (
        trainer_of(module, batch, {"compute_dtype": dtype}).memory()["arena_bytes"]
        for dtype in ("float32", "bfloat16")
    )
    assert narrow < 0.8 * wide


def test_a_weights_gradient_is_not_rounded_to_bfloat16():
    module, batch = Head(plain), text()
    exact, rounded = (
        trainer_of(module, batch, {"compute_dtype": dtype}).gradients(*batch)[1]["mix.weight"]
        for dtype in ("float32", "bfloat16")
    )
    assert (rounded - exact).norm() < 1e-2 * exact.norm()
    assert not torch.equal(rounded, rounded.bfloat16().float())


def test_rounded_weights_do_not_wait_for_the_backward_pass():
    module, batch = Normalized(depth=0), (torch.randn(8, 1024),)
    module.extend(nn.Linear(1024, 1024, bias=False) for _ in range(24))
    for layer in list(module)[1:]:
        layer.requires_grad_(False)
    lean = trainer_of(module, batch, {"compute_dtype": "bfloat16"})
    assert lean.memory()["arena_bytes"] < 4 * module[0].weight.nbytes
