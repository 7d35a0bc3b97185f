"""Small configurations of published architectures match eager PyTorch."""

import geartrain
import pytest
import torch
from helpers import assert_same, export_to_file
from small_models import MODELS, build, padded
from torch.export import Dim


@pytest.mark.parametrize("name", MODELS)
def test_default_export(name):
    module, args = build(name)
    assert_same(geartrain.load(export_to_file(module, args))(*args), module(*args))


@pytest.mark.parametrize("name", ["resnet", "vit", "bert", "llama"])
def test_decomposed_export(name):
    module, args = build(name)
    program = torch.export.export(module, args).run_decompositions()
    assert_same(geartrain.load(program)(*args), module(*args))


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_dynamic_batch_and_length(name):
    module, args = build(name)
    shapes = torch.export.ShapesCollection()
    for arg in args:
        shapes[arg] = {0: Dim("batch"), 1: Dim("length", max=64)}
    model = geartrain.load(export_to_file(module, args, dynamic_shapes=shapes))
    for other in (padded(1, 1), padded(1, 5), padded(3, 64)):
        assert_same(model(*other), module(*other))


def test_dynamic_batch_and_image_size():
    module, args = build("resnet")
    shapes = ({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)
    model = geartrain.load(
        export_to_file(module, (torch.randn(2, 3, 64, 80),), dynamic_shapes=shapes)
    )
    for x in (torch.randn(1, 3, 75, 66), args[0].repeat(2, 1, 3, 3)):
        assert_same(model(x), module(x))
