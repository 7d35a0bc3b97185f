"""uint16, uint32 and uint64, from files to results."""

import geartrain
import numpy
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from helpers import Function, export_to_file, ir_file, report, run_command
from torch import nn
from torch.export import Dim

NAMES = ["uint16", "uint32", "uint64"]
OTHERS = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
each_dtype = pytest.mark.parametrize("name", NAMES)


def edges(name):
    """Numbers around the sign bit and the top, and ones that a float would round."""
    top = int(numpy.iinfo(name).max)
    half = top // 2
    values = [top, 0, half + 1, 3, top - 1, half, half + 2, 1]
    return numpy.array([*values, top // 2048 + 2, half + half // 2**24 + 3], dtype=name)


def tensor(name):
    return torch.from_numpy(edges(name))


def identity(name, size=10):
    return ir_file(f'%x = input {{name = "x"}} : u{name[4:]}[{size}] output(%x)')


def assert_exact(got, want):
    for index, (mine, theirs) in enumerate(zip(got, want, strict=True)):
        assert (mine.dtype, mine.tolist()) == (theirs.dtype, theirs.tolist()), index


def assert_as_eager(function, *args):
    model = geartrain.load(export_to_file(Function(function), args))
    assert_exact(model(*args), function(*args))


@each_dtype
def test_conversions_in_both_directions(name):
    dtype = getattr(torch, name)

    def convert(x, signed, real):
        others = [getattr(torch, other) for other in NAMES + OTHERS]
        return (
            *(x.to(other) for other in others),
            *(signed.to(other).to(dtype) for other in others if not other.is_floating_point),
            real.to(dtype),
            real.float().to(dtype),
            # The conversion in the middle changes the value, so it must stay.
            signed.to(torch.int8).to(dtype).double(),
        )

    real = torch.tensor([0, 0.3, 0.5, 0.75], dtype=torch.float64) * torch.iinfo(dtype).max
    assert_as_eager(convert, tensor(name), torch.tensor([-1, 300, -70000, 2**40 + 5]), real)


@each_dtype
def test_operators_that_eager_has(name):
    def operators(x, y, index):
        return (
            *(x * y, x * 3, x * -1, x * True, x * index[0], x & y, x | 5, x ^ y, x == y, x != -1),
            *(x * 0.5, x / 2, x * y.double(), x.sum(), x.prod(), x.cumsum(0), x.any(), x.all()),
            *(*x.sort(), x.argsort(descending=True), x[index], x[1::3], x.view(2, 5).t()),
            *(torch.cat([x, y]), torch.stack([x, y]), torch.cat([x, y.float()]), x.nan_to_num()),
            *(torch.where(x == y, x, 7), torch.full_like(x, 9), nn.functional.pad(x, (1, 2))),
        )

    y = torch.from_numpy(edges(name)[[0, 2, 4, 6, 8, 5, 3, 7, 9, 1]])
    assert_as_eager(operators, tensor(name), y, torch.tensor([4, 0, -2]))


@each_dtype
def test_operators_without_a_cpu_kernel_in_eager_give_what_numpy_does(name):
    def operators(library, x, y):
        return (
            *(x + y, x - y, x // y, x % y, x < y, x >= y, ~x, x >> 3, x << 3),
            *(library.maximum(x, y), library.minimum(x, y), x.max(), x.min(), x.argmax()),
        )

    x = edges(name)
    y = numpy.maximum(numpy.roll(x, 3), 1)
    args = (torch.from_numpy(x), torch.from_numpy(y))
    path = export_to_file(Function(lambda a, b: operators(torch, a, b)), args)
    assert_exact(geartrain.load(path)(x, y), operators(numpy, x, y))


def test_python_integers_that_only_uint64_holds():
    def operators(x, real):
        top = 2**64 - 1
        return x == top, x * 0x9E3779B97F4A7C15, x ^ 2**63, torch.full_like(x, top), real * top

    assert_as_eager(operators, tensor("uint64"), torch.tensor([1.0, -0.5]))


def test_a_promotion_that_eager_refuses_is_refused_by_name():
    def scale(flags, x):
        return flags * x

    args = (torch.tensor([True, False]), torch.tensor(3, dtype=torch.uint32))
    with pytest.raises(RuntimeError, match="Promotion"):
        scale(*args)
    with pytest.raises(geartrain.Error, match="does not promote bool with uint32"):
        geartrain.load(export_to_file(Function(scale), args))


class Hasher(nn.Module):
    """An unsigned weight, a buffer that changes and a constant, beside a weight to train."""

    def __init__(self):
        super().__init__()
        self.key = nn.Parameter(tensor("uint64"), requires_grad=False)
        self.register_buffer("digest", tensor("uint64").clone())
        self.mask = tensor("uint16")
        self.scale = nn.Parameter(torch.ones(10))

    def forward(self, x):
        self.digest.copy_(self.digest * self.key ^ x.to(torch.uint64))
        return ((self.digest.to(torch.uint16) & self.mask).float() * self.scale).mean()


def test_weights_and_buffers_last_between_calls_and_in_checkpoints(tmp_path):
    module, x = Hasher(), tensor("uint32")
    path = export_to_file(module, (x,))
    config = {"optimizer": {"type": "sgd", "lr": 0.1}}
    model, trainer = geartrain.load(path), geartrain.Trainer(path, config=config)
    for _ in range(2):
        torch.testing.assert_close(model(x), module(x))
        trainer.step(x)
    trainer.save(tmp_path / "run")
    resumed = geartrain.Trainer(path, config=config)
    resumed.load(tmp_path / "run")
    state = resumed.state_dict()
    assert_exact([state["key"], state["digest"]], [module.key, module.digest])

    module.key.copy_(module.digest)
    safetensors.torch.save_file(module.state_dict(), tmp_path / "weights.safetensors")
    model = geartrain.load(path, config={"weights": str(tmp_path / "weights.safetensors")})
    torch.testing.assert_close(model(x), module(x))


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@each_dtype
def test_arrays_of_every_library(name):
    model, x = geartrain.load(identity(name)), edges(name)
    assert model.inputs[0].dtype == name
    for given in (x, x.astype(x.dtype.newbyteorder()), x.repeat(2)[::2], OnlyDlpack(x)):
        assert_exact([model(given)], [x])
    assert type(model(x)[0]) is getattr(numpy, name)
    assert_exact([model(tensor(name))], [tensor(name)])
    with pytest.raises(geartrain.Error, match=name):
        model(x.astype(name[1:]))


@each_dtype
def test_the_command_reads_writes_and_prints_them(name, tmp_path):
    x = numpy.tile(edges(name)[::-1], 2)
    path = identity(name, 20)
    numpy.save(tmp_path / "x.npy", x.astype(x.dtype.newbyteorder()))
    numpy.savez_compressed(tmp_path / "x.npz", x=x)
    safetensors.numpy.save_file({"x": x}, tmp_path / "x.safetensors")
    readers = {
        "npy": numpy.load,
        "npz": lambda file: numpy.load(file)["output_0"],
        "safetensors": lambda file: safetensors.numpy.load_file(file)["output_0"],
    }
    for kind, read in readers.items():
        result = tmp_path / f"y.{kind}"
        run_command("run", path, "--inputs", tmp_path / f"x.{kind}", "--outputs", result)
        assert_exact([read(result)], [x])
    given = ("--inputs", tmp_path / "x.npy")
    assert report("run", path, *given, "--verify")["outputs"][0]["values"] == x.tolist()
    assert f"max {x.max()} at index 9" in run_command("run", path, *given).stdout
    assert set(report("run", path, "--random-inputs")["outputs"][0]["values"]) == {0, 1}


def test_ir_text_keeps_every_digit():
    data = f"data = {edges('uint64').tolist()}"
    path = ir_file(f"%c = constant {{{data}}} : u64[10] output(%c)")
    assert data in run_command("opt", path).stdout


@each_dtype
def test_the_padding_of_gears_never_wins(name):
    def order(x):
        return x.sort(1).values, x.sort(1, descending=True).values, x.amin(1), x.amax(1)

    x = edges(name).reshape(2, 5)
    x = numpy.concatenate([x, numpy.full_like(x[:1], x.max()), numpy.zeros_like(x[:1])])
    axes = (({1: Dim("length", max=16)},),)
    path = export_to_file(Function(order), (torch.from_numpy(x),), dynamic_shapes=axes)
    config = {"shape_handling": [{"type": "SEQLEN", "gears": [8]}], "strict_gears": True}
    ascending = numpy.sort(x)
    want = (ascending, ascending[:, ::-1], x.min(1), x.max(1))
    assert_exact(geartrain.load(path, config=config)(x), want)


@each_dtype
def test_a_negative_number_wraps_on_its_way_through(name):
    x = torch.tensor([-128, -1, 0, 127], dtype=torch.int8)
    through = getattr(torch, name)
    assert_as_eager(lambda x: (x.to(through).to(torch.float64), x.to(through).to(torch.int64)), x)
