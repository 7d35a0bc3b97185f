"""The Python package: arguments, results and errors."""

import collections
import copy
import dataclasses
import gc
import json
import math

import geartrain
import numpy
import pytest
import torch
from helpers import Function, assert_same, export_to_file
from torch.utils import _pytree


def load(module, *args, **export_options):
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    return geartrain.load(export_to_file(module, args, **export_options))


@pytest.fixture(scope="module")
def linear():
    torch.manual_seed(0)
    return torch.nn.Linear(4, 3).eval()


@pytest.fixture(scope="module")
def linear_file(linear):
    return export_to_file(linear, (torch.randn(2, 4),))


@pytest.fixture
def model(linear_file):
    return geartrain.load(linear_file)


def test_results_are_of_the_inputs_kind(model, linear):
    x = torch.randn(2, 4)
    for given in (x, x.numpy()):
        got = model(given)
        assert type(got) is type(given)
        assert_same(got, linear(x))
        got += 1


def test_results_outlive_later_calls_and_the_model(linear_file, linear):
    model, x = geartrain.load(linear_file), torch.randn(2, 4)
    results = [model(x), model(x.numpy())]
    model(x + 1)
    del model
    gc.collect()
    assert_same(results, [linear(x)] * 2)


def test_a_model_without_inputs_gives_torch_tensors():
    got = load(lambda: torch.arange(3) * 2)()
    assert isinstance(got, torch.Tensor) and got.tolist() == [0, 2, 4]


def test_loads_an_exported_program(linear):
    x = torch.randn(2, 4)
    assert_same(geartrain.load(torch.export.export(linear, (x,)))(x), linear(x))


def test_loads_ir_text(tmp_path):
    path = tmp_path / "negate.ir"
    path.write_text('geartrain-ir 1\n%x = input {name = "x"} : f32[2]\n%y = neg(%x)\noutput(%y)\n')
    assert geartrain.load(path)(x=torch.tensor([1.0, -2.0])).tolist() == [-1, 2]


def test_every_type_passes_both_ways():
    names = "bool uint8 int8 int16 int32 int64 float16 float32 float64 bfloat16".split()
    args = tuple(torch.tensor([[0, 1, 100], [1, 0, 0]]).to(getattr(torch, n)) for n in names)

    def flip(*tensors):
        return [tensor.flip(1) for tensor in tensors]

    with_bfloat16 = load(flip, *args)
    assert_same(with_bfloat16(*args), flip(*args), 0)
    assert [spec.dtype for spec in with_bfloat16.outputs] == names
    arrays = load(flip, *args[:-1])(*(a.numpy() for a in args[:-1]))
    assert_same(arrays, flip(*args[:-1]), 0)
    assert [array.dtype.type for array in arrays] == [numpy.dtype(n).type for n in names[:-1]]


def test_bfloat16_results_reach_numpy_as_float32():
    def narrow(x):
        return x.bfloat16(), x[0, 0].bfloat16(), x[:0].bfloat16()

    x = torch.tensor([[1.2345, -3e38, 0.0], [torch.inf, torch.nan, 7e-30]])
    assert_same(load(narrow, x)(x.numpy()), [result.float() for result in narrow(x)], 0)


def test_bfloat16_inputs_may_come_from_ml_dtypes():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    model = load(lambda x: x.mul_(2) + 1, torch.ones(3, dtype=torch.bfloat16))
    array = numpy.arange(3).astype(bfloat16)
    assert (model(array).tolist(), array.tolist()) == ([1, 3, 5], [0, 2, 4])
    model = load(lambda x: x + 1, torch.ones(2, dtype=torch.bfloat16))
    assert model(array[::-2]).tolist() == [5, 1]
    with pytest.raises(geartrain.Error, match=r"astype\(ml_dtypes.bfloat16\)"):
        model(numpy.ones(2, "uint16"))


def test_empty_and_scalar_tensors():
    empty, scalar = torch.zeros(0, 3), torch.tensor(2.0)
    model = load(lambda a, b: (a + b, b * 2), empty, scalar)
    for args in [(empty, scalar), (empty.numpy(), scalar.numpy()), (empty, numpy.float32(2))]:
        assert_same(model(*args), (empty, torch.tensor(4.0)))


def unaligned(array):
    moved = numpy.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def field_of_records(array):
    records = numpy.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def read_only(array):
    array.flags.writeable = False
    return array


class OtherLibrary:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


SAME_VALUES = {
    "requires_grad": lambda x: x.clone().requires_grad_() * 1,
    "parameter": torch.nn.Parameter,
    "transposed": lambda x: x.t().contiguous().t(),
    "sliced": lambda x: x.repeat_interleave(3, 1)[:, 1::3],
    "negated_view": lambda x: torch.complex(x, -x).conj().imag,
    "fortran": lambda x: numpy.asfortranarray(x.numpy()),
    "negative_strides": lambda x: x.flip(0, 1).numpy()[::-1, ::-1],
    "read_only": lambda x: read_only(x.numpy()),
    "big_endian": lambda x: x.numpy().astype(">f4"),
    "unaligned": lambda x: unaligned(x.numpy()),
    "record_field": lambda x: field_of_records(x.numpy()),
    "dlpack": lambda x: OtherLibrary(x.numpy()),
}


@pytest.mark.parametrize("layout", SAME_VALUES)
def test_memory_layout_does_not_change_the_answer(model, linear, layout):
    x = torch.randn(2, 4)
    assert_same(model(SAME_VALUES[layout](x)), linear(x))


def test_broadcast_inputs(model, linear):
    x = torch.randn(4).expand(2, 4)
    assert_same([model(x), model(numpy.broadcast_to(x[0].numpy(), (2, 4)))], [linear(x)] * 2)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (torch.zeros(2, 5), "'input'.*5"),
        (torch.zeros(8), "'input'"),
        (torch.zeros(2, 4, dtype=torch.int64), "'input'.*(int64|i64)"),
        (numpy.zeros((2, 4)), "'input'.*(float64|f64)"),
        (numpy.zeros((2, 4), "uint32"), "'input' must be float32, not uint32"),
        (numpy.zeros((2, 4), object), "'input' must be float32, not object"),
        (torch.zeros(2, 4, dtype=torch.complex64), "'input' must be float32, not complex64"),
        (torch.zeros([1] * 17), "'input'"),
        (torch.zeros(2, 4, device="meta"), "'input' is on the device 'meta'"),
        (torch.zeros(2, 4).to_sparse(), "'input' is sparse"),
        ([[0.0] * 4] * 2, "'input' must be a NumPy array or a torch tensor, not list"),
        (None, "not NoneType"),
    ],
)
def test_a_wrong_input_is_named(model, value, message):
    with pytest.raises(geartrain.Error, match=message):
        model(value)


def test_a_fake_tensor_is_refused(model):
    with torch._subclasses.FakeTensorMode():
        fake = torch.zeros(2, 4)
    with pytest.raises(geartrain.Error, match="'input'"):
        model(fake)


@pytest.fixture(scope="module")
def doubler():
    return load(lambda x: x.mul_(2).sum(), torch.ones(2, 3))


def test_changed_inputs_are_written_back():
    doubler = load(lambda x: x.mul_(2).sum(), torch.ones(3, 2).T)
    for whole in (torch.ones(3, 4), numpy.ones((3, 4), "float32")):
        assert doubler(whole[:, ::2].T) == 12
        assert whole.tolist() == [[2, 1, 2, 1]] * 3


def test_autograd_sees_a_changed_input(doubler):
    x, weight = torch.ones(2, 3), torch.ones(2, 3, requires_grad=True)
    loss = (x * weight).sum()
    doubler(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("layout", ["read_only", "big_endian", "negated_view"])
def test_an_input_that_cannot_be_changed_in_place_is_refused(doubler, layout):
    x = SAME_VALUES[layout](torch.ones(2, 3))
    with pytest.raises(geartrain.Error, match="change|read-only"):
        doubler(x)
    assert x.tolist() == [[1] * 3] * 2


class Nested(torch.nn.Module):
    def forward(self, pair, table, *, gain):
        total = (pair[0] + pair[1] - table["a"] * table["b"]) * gain
        return {"total": total, "parts": (pair[0], [total + 1, None, 3]), "text": "fixed"}


@pytest.fixture(scope="module")
def nested():
    pair, table = [torch.ones(2), torch.ones(2)], {"a": torch.ones(2), "b": torch.ones(2)}
    return load(Nested(), pair, table, kwargs={"gain": torch.ones(2)})


def test_nested_arguments_and_results(nested):
    a, b, c, d, gain = torch.randn(5, 2)
    want = Nested()([a, b], {"a": c, "b": d}, gain=gain)
    for got in (
        nested([a, b], {"a": c, "b": d}, gain=gain),
        nested(gain=gain, table={"b": d, "a": c}, pair=(a, b)),
    ):
        assert _pytree.tree_structure(got) == _pytree.tree_structure(want)
        assert_same(got, want)


def test_wrong_arguments_are_named(nested):
    x = torch.ones(2)
    pair, table = [x, x], {"a": x, "b": x}
    for args, kwargs, message in [
        (
            (pair, table),
            {"gian": x},
            r"'gain' is missing; 'gian' is not.*\(pair, table, \*, gain\)",
        ),
        ((pair, table, x), {"gain": x}, "too many positional"),
        (({"pair": pair, "table": table, "gain": x},), {}, r"write \*\*batch"),
        ((pair, table), {"gain": x, "pair": pair}, "'pair' is given twice"),
        (([x], table), {"gain": x}, "pair must be a list or tuple of 2"),
        ((x, table), {"gain": x}, "pair must be a list"),
        ((pair, {"a": x, "c": x}), {"gain": x}, "table must be a dict with the keys"),
    ]:
        with pytest.raises(geartrain.Error, match=message):
            nested(*args, **kwargs)


def test_arguments_fixed_at_export_must_not_differ():
    def scale(x, count, factor, floor, flag, mode, nothing):
        return (x * count * factor).clamp(min=floor)

    x, fixed = torch.ones(2), (1, 2.0, -math.inf, True, "fast", None)
    model = load(scale, x, *fixed)
    assert model(x, *fixed).tolist() == [2, 2]
    for place, other in [(0, 2), (0, 1.0), (0, True), (1, 2), (2, 0.0), (3, 1), (4, ""), (5, x)]:
        with pytest.raises(geartrain.Error, match="fixed to .* at export"):
            model(x, *fixed[:place], other, *fixed[place + 1 :])


def test_a_size_comes_back_as_an_integer():
    shapes = (({0: torch.export.Dim("n")},),)
    model = load(lambda x: (x + 1, x.shape[0] * 2), torch.ones(3), dynamic_shapes=shapes)
    size = model(torch.ones(5))[1]
    assert type(size) is int and size == 10


def test_a_front_end_may_declare_a_number_as_an_input(tmp_path):
    call = json.dumps({"args": [{"scalar": 0}], "kwargs": {}, "result": {"scalar": 0}})
    path = tmp_path / "negate.ir"
    graph = "%n = input : i64[]\n%m = neg(%n)\noutput(%m)\n"
    path.write_text(f"geartrain-ir 1\nmetadata call = {json.dumps(call)}\n{graph}")
    model = geartrain.load(path)
    assert model(7) == -7
    for wrong in (7.0, True, 2**70):
        with pytest.raises(geartrain.Error, match="int64"):
            model(wrong)


Pair = collections.namedtuple("Pair", ["low", "high"])
_pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Box:
    low: torch.Tensor
    high: torch.Tensor


torch.export.register_dataclass(Box, serialized_type_name="tests.Box")


@pytest.mark.parametrize("kind", [Pair, Box])
def test_registered_classes_pass_both_ways(kind, monkeypatch):
    monkeypatch.setattr(torch.export.ExportedProgram, "example_inputs", None)
    given = kind(torch.zeros(2), torch.ones(2))
    model = load(lambda both: kind(both.low - 1, both.high + 1), given)
    got = model(given)
    assert type(got) is kind
    assert (got.low.tolist(), got.high.tolist()) == ([-1, -1], [2, 2])


def test_an_unknown_namedtuple_keeps_its_fields(monkeypatch):
    model = load(lambda x: Pair(x - 1, x + 1), torch.zeros(1))
    monkeypatch.delitem(_pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE, "tests.Pair")
    got = model(numpy.zeros(1, "float32"))
    assert type(got) is not Pair and (got.low, got.high) == (-1, 1)


def test_a_transformers_output_keeps_its_class(monkeypatch):
    from transformers.modeling_outputs import BaseModelOutputWithPooling as Output

    x = torch.ones(2)
    model = load(lambda x: Output(last_hidden_state=x * 2, pooler_output=x.sum()), x)
    for got in (model(x), model(x.numpy())):
        assert type(got) is Output and got.attentions is None
        assert_same([got.last_hidden_state, got.pooler_output], [x * 2, x.sum()])
    monkeypatch.setattr(_pytree, "SERIALIZED_TYPE_TO_PYTHON_TYPE", {})
    assert list(model(x)) == ["last_hidden_state", "pooler_output"]


def test_reports(model):
    assert model.inputs == (("input", "float32", (2, 4)),)
    assert model.outputs == (("output_0", "float32", (2, 3)),)
    assert repr(model) == "<geartrain.Model (input: float32[2, 4]) -> (output_0: float32[2, 3])>"
    model(torch.ones(2, 4))
    memory, stats = model.memory(), model.stats()
    assert memory["weights_bytes"] >= 15 * 4
    assert memory["arena_bytes"] >= memory["lower_bound_bytes"]
    assert (stats["calls"], stats["plans_compiled"], stats["device"]) == (1, 1, "cpu")


def test_options_reach_the_model(linear_file):
    stats = geartrain.load(linear_file, device="reference", threads=3).stats()
    assert (stats["device"], stats["threads"]) == ("reference", 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "abacus"}, "abacus"),
        ({"threads": 0}, "threads"),
        ({"threads": 1.5}, "threads"),
        ({"threads": 2**40}, "threads"),
        ({"config": {"max_plan": 1}}, "max_plans"),
        ({"config": "max_plan: 1"}, "max_plans"),
        ({"config": {"max_plans": object()}}, "config"),
        ({"config": 3}, "config"),
        ({"plugin_dirs": "folder"}, "plugin_dirs"),
        ({"plugin_dirs": [3]}, "plugin folder"),
    ],
)
def test_a_wrong_option_is_named(linear_file, options, message):
    with pytest.raises(geartrain.Error, match=message):
        geartrain.load(linear_file, **options)


def test_a_wrong_source_is_named(linear, linear_file):
    for source, message in [
        ("absent.pt2", "absent.pt2"),
        (b"absent\xff.pt2", "absent"),
        (f"{linear_file}\0", "null"),
        (linear, "Linear.*torch.export.export"),
    ]:
        with pytest.raises(geartrain.Error, match=message):
            geartrain.load(source)


def test_a_model_cannot_be_copied(model):
    with pytest.raises(geartrain.Error, match="copied"):
        copy.deepcopy(model)


def test_device_helpers_without_an_accelerator():
    if geartrain.current_device() != "cpu":
        pytest.skip("this machine has an accelerator")
    geartrain.empty_cache()
    assert geartrain.device_count() == 1
    for name, missing in [("cuda", "libcuda.so.1"), ("npu", "libacl_rt.so")]:
        with pytest.raises(geartrain.Error, match=f"device '{name}' does not exist.*{missing}"):
            geartrain.current_device(name)
