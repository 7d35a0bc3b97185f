"""Adapters on a quantized base."""

import copy

import geartrain
import pytest
import torch
from helpers import assert_same, export_to_file
from torch import nn
from training import ADAMW, Classifier, assert_same_bits, trainer_of


class Adapted(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.base = nn.Linear(inputs, outputs).requires_grad_(False)
        self.down, self.up = nn.Linear(inputs, 2, bias=False), nn.Linear(2, outputs, bias=False)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def adapted(seed=0):
    torch.manual_seed(seed)
    return Classifier(Adapted(64, 256), nn.Tanh(), Adapted(256, 96))


def samples():
    return torch.randn(9, 64), torch.randint(96, (9,))


def rounded(module, quantize):
    """A copy whose frozen matrices are what quantizing leaves of them."""
    twin = copy.deepcopy(module)
    for layer in (twin.net[0].base, twin.net[2].base):
        bare, ones = nn.Linear(1, 1, bias=False), torch.eye(layer.in_features)
        bare.weight = layer.weight
        model = geartrain.load(export_to_file(bare, (ones,)), config={"quantize": quantize})
        layer.weight.copy_(model(ones).T)
    return twin


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_the_gradients_are_those_of_the_rounded_base(weights):
    module, batch = adapted(), samples()
    trainer = trainer_of(module, batch, {"quantize": {"weights": weights}})
    twin = rounded(module, {"weights": weights})
    want = twin(*batch)
    want.backward()
    loss, gradients = trainer.gradients(*batch)
    assert loss == pytest.approx(want.item(), rel=1e-4)
    assert_same(gradients, {k: w.grad for k, w in twin.named_parameters() if w.requires_grad}, 1e-3)
    whole = trainer_of(module, batch).memory()["weights_bytes"]
    assert trainer.memory()["weights_bytes"] < (0.7 if weights == "int8" else 0.45) * whole
    assert set(module.state_dict()) - set(trainer.state_dict()) == {
        "net.0.base.weight",
        "net.2.base.weight",
    }


def test_it_resumes_and_evaluates_on_the_same_base_only(tmp_path):
    module, batch = adapted(), samples()
    config = {"optimizer": ADAMW, "quantize": {"weights": "int4", "skip": ["net.0"]}}
    trainer, resumed = (trainer_of(module, batch, config) for _ in range(2))
    trainer.step(*batch)
    trainer.save(tmp_path)
    resumed.load(tmp_path)
    assert resumed.step(*batch) == trainer.step(*batch)
    assert_same_bits(resumed.state_dict(), trainer.state_dict())
    trainer_of(module, batch, {"optimizer": ADAMW}).load(tmp_path)

    other = copy.deepcopy(module)
    other.net[2].base.weight[5, 7] += 1e-6
    with pytest.raises(geartrain.Error, match=r"'net\.2\.base\.weight' differs"):
        trainer_of(other, batch, config).load(tmp_path)
    with pytest.raises(geartrain.Error, match="not the weight that the trainer has quantized"):
        trainer.evaluator(export_to_file(other, batch))
    evaluated = trainer.evaluator(export_to_file(module, batch))(*batch)
    assert evaluated.item() == pytest.approx(trainer.step(*batch), rel=1e-3)


def test_what_training_cannot_quantize_is_refused():
    for module, quantize, message in (
        (adapted().requires_grad_(True), {}, "for frozen matrices, and finds none"),
        (adapted(), {"activations": "int8"}, "quantize.activations is for inference"),
    ):
        with pytest.raises(geartrain.Error, match=message):
            trainer_of(module, samples(), {"quantize": {"weights": "int8", **quantize}})
