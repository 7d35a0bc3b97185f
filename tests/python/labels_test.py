"""Reports and errors call results and sizes what the model's author would."""

import collections
import json
import re

import geartrain
import pytest
import torch
from helpers import Function, config_file, export_to_file, ir_file, report, run_command
from safetensors.torch import save_file
from torch.export import Dim

Pair = collections.namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="labels_test.Pair")
NUMBERED_SYMBOL = re.compile(r"\bs\d+\b")


class Scorer(torch.nn.Linear):
    def forward(self, ids, mask):
        logits = super().forward(ids) * mask[..., None]
        states = [torch.cat([mask, mask], 1), {"pair": Pair(mask - 1, mask + 1)}]
        return {"logits": logits, "states": states}, ids.sum(1)


@pytest.fixture(scope="module")
def path():
    sizes = {1: Dim("length", max=64)}
    args = (torch.ones(2, 5, 32), torch.ones(2, 5))
    return export_to_file(Scorer(32, 16), args, dynamic_shapes=(sizes, sizes))


def test_the_signature_has_labels_beside_its_names(path):
    signature = report("inspect", path)
    [symbol], outputs = signature["symbols"], signature["outputs"]
    assert symbol["label"] == "ids.shape[1]" and NUMBERED_SYMBOL.fullmatch(symbol["name"])
    assert [output["name"] for output in outputs] == [f"output_{i}" for i in range(5)]
    labels = ["logits", "states[0]", "states[1].pair.low", "states[1].pair.high", None]
    assert [output.get("label") for output in outputs] == labels
    assert outputs[1]["shape"] == [2, f"2 * {symbol['name']}"]
    assert outputs[1]["labelled_shape"] == [2, "2 * ids.shape[1]"]

    model = geartrain.load(path)
    assert model.outputs[0] == ("output_0", "float32", (2, symbol["name"], 16))
    assert [output.label for output in model.outputs] == labels
    assert "output_0 (logits): float32[2, ids.shape[1], 16]" in repr(model)
    assert not NUMBERED_SYMBOL.search(repr(model))


def test_commands_print_labels(path, tmp_path):
    text = run_command("inspect", path).stdout
    assert re.search(r"output_0 \(logits\) +float32\[2, ids.shape\[1\], 16\]", text)
    assert re.search(r"ids.shape\[1\] +\d to 64 +s\d+ in the IR", text)
    run = ("run", path, "--random-inputs", "--shape", "ids=2x7x32")
    assert "output_0 (logits): float32[2, 7, 16]" in run_command(*run).stdout
    assert report(*run)["outputs"][0]["label"] == "logits"
    inputs = tmp_path / "inputs.safetensors"
    save_file({"ids": torch.randn(2, 3, 32), "mask": torch.ones(2, 3)}, inputs)
    config = config_file({"compute_dtype": "bfloat16"})
    text = run_command("check", path, "--inputs", inputs, "--config", config).stdout
    assert "output_0 (logits)" in text
    # Rounding alone exceeds this tolerance.
    strict = run_command(*run, "--verify", "--tolerance", "1e-12", exit_code=1)
    assert "output_0 (logits): element" in strict.stderr


def test_errors_name_a_size_by_its_input_and_axis(path):
    model = geartrain.load(path)
    for mask, message in [
        (torch.ones(2, 4), "takes [2, ids.shape[1]]: axis 1 is 4 and must be 3; ids.shape[1] is 3"),
        (torch.ones(2), "takes the shape [2, ids.shape[1]]"),
    ]:
        with pytest.raises(geartrain.Error, match=re.escape(message)):
            model(torch.ones(2, 3, 32), mask)


def test_a_size_that_no_axis_has_alone():
    size = 2 * Dim("half", max=8) + 1
    function = Function(lambda x: x[1:].view(2, -1))
    model = geartrain.load(
        export_to_file(function, (torch.ones(7),), dynamic_shapes=[({0: size},)])
    )
    assert model.inputs[0].labelled_shape == ("args_0.shape[0]",)
    assert model.outputs[0].labelled_shape == (2, "((args_0.shape[0] - 1) / 2)")
    with pytest.raises(geartrain.Error, match=r"is 4 and must be 2 \* n \+ 1 with n from"):
        model(torch.ones(4))


@pytest.mark.parametrize("key", ["name", "label"])
def test_gears_take_a_symbol_by_either_name(path, key):
    [symbol] = report("inspect", path)["symbols"]
    config = {"shape_handling": [{"type": "SYMBOL", "symbol": symbol[key], "gears": [8]}]}
    model = geartrain.load(path, config=config)
    model(torch.ones(2, 3, 32), torch.ones(2, 3))
    assert model.stats()["gears"][0]["sizes"] == {symbol["name"]: 8}
    text = run_command("inspect", path, "--gears", "--config", config_file(config)).stdout
    assert "ids.shape[1]" in text and not NUMBERED_SYMBOL.search(text)


def test_a_gradient_does_not_take_the_label_of_a_result():
    class Loss(torch.nn.Linear):
        def forward(self, x):
            return {"loss": super().forward(x).sum(), "logits": x + 1}

    path = export_to_file(Loss(2, 2, bias=False), (torch.ones(2),))
    outputs = json.loads(geartrain.Trainer(path)._native.signature())["outputs"]
    assert [output.get("label") for output in outputs] == ["loss", None]


@pytest.mark.parametrize(
    "result",
    ['{"dict":[[1],3,[null,{"tensor":-1}]]}', '{"fields":1,"tuple":[[],{"tensor":9}]}', "7"],
)
def test_a_malformed_tree_gives_no_labels(result):
    call = json.dumps(f'{{"result":{result}}}')
    path = ir_file(f"metadata call = {call}\n%x = input : f32[2]\noutput(%x)")
    assert "label" not in report("inspect", path)["outputs"][0]
