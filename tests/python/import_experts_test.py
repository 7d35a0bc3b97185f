"""Mixtures of experts, in every precision."""

import geartrain
import pytest
import torch
from experts import ByHand, Grouped
from helpers import assert_same, export_to_file
from import_checks import rand
from torch.export import Dim


@pytest.fixture(scope="module", params=[ByHand, Grouped])
def mixture(request):
    torch.manual_seed(0)
    module = request.param().eval().requires_grad_(False)
    sizes = ({0: Dim("tokens", max=128)},)
    return module, export_to_file(module, (rand(9, 64),), dynamic_shapes=sizes)


GEARS = {"shape_handling": [{"type": "BATCHSIZE", "gears": [4, 128]}], "strict_gears": True}


@pytest.mark.parametrize(
    "device, config", [("cpu", {}), ("reference", {}), ("cpu", GEARS)], ids=str
)
def test_any_number_of_tokens(mixture, device, config):
    module, path = mixture
    model = geartrain.load(path, device=device, config={"poison_memory": True, **config})
    for x in (rand(1, 64), rand(3, 64), rand(100, 64), rand(1, 64).repeat(40, 1)):
        assert_same(model(x), module(x))


@pytest.mark.parametrize(
    "config, least, most",
    [
        ({"quantize": {"weights": "int8"}}, 1e-4, 0.03),
        ({"quantize": {"weights": "int4", "group_size": 32}}, 0.01, 0.25),
    ],
    ids=str,
)
def test_quantized_experts(mixture, config, least, most):
    module, path = mixture
    config = {"quantize": {**config["quantize"], "modules": ["*experts*"]}}
    model = geartrain.load(path, config={"poison_memory": True, **config})
    for x in (rand(1, 64), rand(50, 64)):
        want = module(x)
        assert least < (model(x) - want).norm() / want.norm() < most
