"""`check --inputs` tells what rounding costs, and `run --verify` does not take it for a fault."""

import geartrain
import pytest
import torch
from helpers import Function, config_file, export_to_file, report, run_command
from safetensors.torch import save_file
from torch import nn

INT4 = {"quantize": {"weights": "int4"}}
BFLOAT16 = {"compute_dtype": "bfloat16"}


class OneLoudLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(20))
        self.layers[13].weight.data *= 30

    def forward(self, x):
        y = sum(layer(x) for layer in self.layers)
        return y, y.argmax(-1), x + 1


@pytest.fixture(scope="module")
def case():
    torch.manual_seed(0)
    module, x = OneLoudLayer().requires_grad_(False), torch.randn(50, 64)
    path = export_to_file(module, (x[:2],), dynamic_shapes=({0: torch.export.Dim("rows")},))
    save_file({"x": x}, path.with_name("inputs.safetensors"))
    return path, path.with_name("inputs.safetensors"), x, module(x)


@pytest.mark.parametrize("config", [INT4, BFLOAT16, INT4 | BFLOAT16])
def test_check_gives_each_error_and_the_layer_that_causes_it(case, config):
    path, inputs, x, want = case
    found = report("check", path, "--config", config_file(config), "--inputs", inputs)["accuracy"]
    got = geartrain.load(path, config=config)(x)
    errors = [(got[0] - want[0]).norm() / want[0].norm(), (got[1] != want[1]).double().mean(), 0]
    assert [result["error"] for result in found["results"]] == pytest.approx(
        [float(error) for error in errors], rel=1e-2
    )
    assert [layer["module"] for layer in found["layers"]] == ["layers.13"]
    assert found["layers"][0]["share"] > 0.9


def test_check_says_it_in_words(case):
    path, inputs, *_ = case
    config = config_file({"quantize": {"weights": "int8", "calibration": str(inputs)}})
    text = run_command("check", path, "--config", config, "--inputs", inputs).stdout
    assert "without quantize" in text and "% of its norm" in text and "layers.13" in text
    assert "rounds nothing" in run_command("check", path, "--inputs", inputs).stdout


@pytest.mark.parametrize("config", [INT4, BFLOAT16])
def test_verify_says_that_the_model_rounds(case, config):
    path, inputs, *_ = case
    found = report("run", path, "--config", config_file(config), "--inputs", inputs, "--verify")
    assert found["verification"]["ok"] and found["verification"]["rounds"]


@pytest.mark.parametrize(("keys", "is_rounded"), [(255, False), (256, True)])
def test_bfloat16_leaves_a_short_attention_in_float32(keys, is_rounded):
    inputs = tuple(torch.randn(1, 2, keys, 16) for _ in "qkv")
    attend = Function(torch.nn.functional.scaled_dot_product_attention)
    model = geartrain.load(export_to_file(attend, inputs), config={"compute_dtype": "bfloat16"})
    assert ((model(*inputs) - attend(*inputs)).abs().max() > 1e-4) == is_rounded
