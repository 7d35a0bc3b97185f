"""Models from PyTorch's own quantizers run on the quantized products, and keep their size."""

import copy
import io
import zipfile

import geartrain
import pytest
import torch
import torchao.quantization as ao
from helpers import assert_same, export_to_file, report, run_command
from import_checks import rand, seed  # noqa: F401
from torch import nn
from torch.export import Dim
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack
from torchao.utils import unwrap_tensor_subclass

ASYMMETRIC = ao.MappingType.ASYMMETRIC
GROUPS = ao.PerGroup(32)
INT4 = {"weight_dtype": torch.int4}
# With the share of float32's size that each may take.
SCHEMES = {
    "w8": (ao.Int8WeightOnlyConfig(), 0.3),
    "w8_groups": (ao.Int8WeightOnlyConfig(granularity=GROUPS), 0.3),
    "w8a8": (ao.Int8DynamicActivationInt8WeightConfig(), 0.3),
    "w8a8_asymmetric": (ao.Int8DynamicActivationInt8WeightConfig(act_mapping_type=ASYMMETRIC), 0.3),
    "w4": (ao.IntxWeightOnlyConfig(**INT4, granularity=GROUPS), 0.18),
    "w4_asymmetric": (
        ao.IntxWeightOnlyConfig(**INT4, granularity=GROUPS, mapping_type=ASYMMETRIC),
        0.22,
    ),
    "w4a8": (ao.Int8DynamicActivationIntxWeightConfig(**INT4, weight_granularity=GROUPS), 0.18),
    "w4a8_asymmetric": (
        ao.Int8DynamicActivationIntxWeightConfig(
            **INT4, weight_granularity=GROUPS, weight_mapping_type=ASYMMETRIC
        ),
        0.22,
    ),
}
ROWS = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
GEARS = [{"type": "BATCHSIZE", "gears": [4]}, {"type": "SEQLEN", "gears": [16]}]


def layers():
    return nn.Sequential(nn.Linear(256, 384), nn.ReLU(), nn.Linear(384, 256, bias=False)).eval()


def images():
    first = nn.Conv2d(3, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.Hardtanh(-1, 2)
    middle = nn.Conv2d(32, 32, 3, 1, 1, groups=32), nn.Conv2d(32, 256, 3, 1, 2, 2), nn.ReLU()
    return nn.Sequential(*first, *middle, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 99))


def by_torchao(module, scheme, **options):
    module = copy.deepcopy(module)
    ao.quantize_(module, SCHEMES[scheme][0], **options)
    return module


def by_pt2e(module, x, quantizer, shapes, **options):
    graph = torch.export.export(copy.deepcopy(module), (x,), dynamic_shapes=shapes).module()
    prepared = quantize_pt2e.prepare_pt2e(graph, quantizer)
    prepared(x)
    return quantize_pt2e.convert_pt2e(prepared, **options)


def for_x86(**options):
    config = x86.get_default_x86_inductor_quantization_config(**options)
    return x86.X86InductorQuantizer().set_global(config)


def for_xnnpack(**options):
    config = xnnpack.get_symmetric_quantization_config(**options)
    return xnnpack.XNNPACKQuantizer().set_global(config)


@torch.no_grad()
def assert_follows(model, quantized, original, x):
    """One rounding that falls the other way moves a value by a step, so the whole is compared."""
    want = quantized(x).float()
    ours, theirs = (model(x).float() - want).norm(), (original(x).float() - want).norm()
    assert ours <= theirs / 20


def assert_small(model, original, share):
    assert model.memory()["weights_bytes"] <= share * sum(t.nbytes for t in original.parameters())


def plan_of(path):
    return run_command("inspect", path, "--ir=optimized", "--disable-pass", "decompose").stdout


def assert_on_the_cpu(path):
    assert report("check", path)["fallback"] == []


@pytest.mark.parametrize("scheme", SCHEMES)
def test_torchao(scheme):
    original, x = layers(), rand(2, 5, 256)
    quantized = by_torchao(original, scheme)
    path = export_to_file(quantized, (x,), dynamic_shapes=ROWS)
    model = geartrain.load(path)
    assert_follows(model, quantized, original, x)
    assert_follows(model, quantized, original, rand(1, 3, 256))
    assert_small(model, original, SCHEMES[scheme][1])
    assert plan_of(path).count("quantized_matmul(") == 2
    assert_on_the_cpu(path)
    geared = geartrain.load(path, config={"shape_handling": GEARS})
    assert_follows(geared, quantized, original, rand(3, 11, 256))
    assert sum(gear["hits"] for gear in geared.stats()["gears"]) == 1


@pytest.mark.parametrize("scheme", ["w8a8", "w4"])
def test_torchao_unwrapped_and_decomposed(scheme):
    original, x = layers(), rand(2, 5, 256)
    quantized = by_torchao(original, scheme)
    unwrapped = torch.export.export(unwrap_tensor_subclass(copy.deepcopy(quantized)), (x,))
    for program in (unwrapped, torch.export.export(quantized, (x,)).run_decompositions()):
        model = geartrain.load(program)
        assert_follows(model, quantized, original, x)
        assert_small(model, original, SCHEMES[scheme][1])


@pytest.mark.parametrize("scheme", ["w8", "w4"])
def test_torchao_in_bfloat16(scheme):
    original, x = layers().bfloat16(), rand(2, 5, 256).bfloat16()
    quantized = by_torchao(original, scheme)
    model = geartrain.load(export_to_file(quantized, (x,)))
    assert_same(model(x), quantized(x))
    assert_small(model, original, 2 * SCHEMES[scheme][1])


@pytest.mark.parametrize("scheme", ["w8", "w4", "w4_asymmetric"])
def test_an_embedding_dequantizes_only_its_rows(scheme, tmp_path):
    original, x = nn.Sequential(nn.Embedding(2000, 128)), torch.randint(2000, (2, 7))
    quantized = by_torchao(original, scheme, filter_fn=lambda m, _: isinstance(m, nn.Embedding))
    path = tmp_path / "model.pt2"
    torch.export.save(torch.export.export(quantized, (x,)).run_decompositions({}), path)
    model = geartrain.load(path)
    assert_same(model(x), quantized(x), 1e-6)
    assert_small(model, original, SCHEMES[scheme][1])
    assert "f32[2000, 128]" not in plan_of(path)
    assert_on_the_cpu(path)


@pytest.mark.parametrize("quantizer", [for_x86(), for_xnnpack()], ids=["x86", "xnnpack"])
def test_pt2e_convolutions(quantizer):
    # The mean of an even number of codes may be a tie, which the order of the sum decides.
    original, x = images().eval(), rand(2, 3, 10, 10)
    shapes = ({0: Dim.DYNAMIC},)
    quantized = by_pt2e(original, x, quantizer, shapes)
    path = export_to_file(quantized, (x,), dynamic_shapes=shapes)
    model = geartrain.load(path)
    assert_follows(model, quantized, original, x)
    assert_small(model, original, 0.3)
    assert plan_of(path).count("quantized_conv(") == 3
    assert_on_the_cpu(path)
    geared = geartrain.load(path, config={"shape_handling": GEARS[:1]})
    assert_follows(geared, quantized, original, rand(3, 3, 10, 10))


@pytest.mark.parametrize(
    ("quantizer", "options"),
    [
        (for_x86(), {"fold_quantize": False}),
        (for_x86(is_dynamic=True), {}),
        (for_xnnpack(is_per_channel=True, is_dynamic=True), {}),
    ],
    ids=["unfolded", "dynamic", "xnnpack"],
)
def test_pt2e_products(quantizer, options):
    original, x = layers(), rand(2, 5, 256)
    quantized = by_pt2e(original, x, quantizer, ROWS, **options)
    path = export_to_file(quantized, (x,), dynamic_shapes=ROWS)
    model = geartrain.load(path)
    assert_follows(model, quantized, original, x)
    assert_small(model, original, 0.3)
    assert plan_of(path).count("quantized_matmul(") == 2
    assert_on_the_cpu(path)
    # A scale that is chosen for the whole tensor must not see the padding.
    geared = geartrain.load(path, config={"shape_handling": GEARS})
    assert_follows(geared, quantized, original, rand(3, 11, 256))
    assert sum(gear["hits"] for gear in geared.stats()["gears"]) == 1


class Tuned(nn.Module):
    def __init__(self, frozen):
        super().__init__()
        self.first, self.frozen = nn.Linear(8, 256), frozen.requires_grad_(False)

    def forward(self, x):
        return self.frozen(self.first(x)).square().mean()


def test_training_goes_through_quantized_weights_but_not_through_rounding():
    def trainer(module):
        sgd = {"optimizer": {"type": "sgd", "lr": 1.0}}
        return geartrain.Trainer(torch.export.export(module, (x,)), config=sgd)

    x = rand(4, 8)
    module = Tuned(unwrap_tensor_subclass(by_torchao(layers(), "w4")))
    ours, loss = trainer(module), module(x)
    loss.backward()
    assert_same(ours.step(x), loss)
    assert_same(ours.state_dict()["first.weight"], module.first.weight - module.first.weight.grad)
    with pytest.raises(geartrain.Error, match="quantize_affine.*has no gradient"):
        trainer(Tuned(unwrap_tensor_subclass(by_torchao(layers(), "w4a8"))))
    with pytest.raises(geartrain.Error, match="frozen.0.weight.*unwrap_tensor_subclass"):
        trainer(Tuned(by_torchao(layers(), "w4")))


def rezipped(data, change, method=zipfile.ZIP_STORED):
    made = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(made, "w", method) as target:
        for name in source.namelist():
            target.writestr(name, change(name, source.read(name)))
    return made.getvalue()


@pytest.fixture(scope="module")
def subclass():
    """A file with one pickled weight, an input, and the result."""
    torch.manual_seed(0)
    module, x = by_torchao(nn.Sequential(nn.Linear(64, 96, bias=False)), "w4"), rand(2, 64)
    return export_to_file(module, (x,)).read_bytes(), x, module(x)


@pytest.fixture
def with_weight(subclass, tmp_path):
    """Loads the file after a change to one entry of its pickled weight. All CRCs are right."""

    def load(entry, change, method=zipfile.ZIP_STORED):
        def inner(name, data):
            return change(data) if name.endswith(entry) else data

        def outer(name, data):
            return rezipped(data, inner) if name.endswith("weight_0") else data

        (tmp_path / "model.pt2").write_bytes(rezipped(subclass[0], outer, method))
        return geartrain.load(tmp_path / "model.pt2")

    return load


def test_a_subclass_is_read_without_running_its_pickle(subclass, with_weight, tmp_path):
    _, x, want = subclass
    folder = str(tmp_path / "made").encode()
    makes_a_folder = b"cos\nmkdir\nX" + len(folder).to_bytes(4, "little") + folder + b"\x85R0"
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        assert_same(
            with_weight("data.pkl", lambda text: makes_a_folder + text, method)(x), want, 1e-3
        )
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("entry", "change", "message"),
    [
        ("data/0", lambda data: data[:-1], "0.weight: it reaches beyond"),
        ("data.pkl", lambda text: text[:-9], "0.weight: its pickle"),
        ("data.pkl", lambda text: text.replace(b"qdata", b"other"), "0.weight.qdata"),
        ("data.pkl", lambda text: text.replace(b"CharStorage", b"QInt8Storage"), "QInt8Storage"),
        ("data.pkl", lambda text: text.replace(b"CharStorage", b"ByteStorage"), "relied on"),
        ("data.pkl", lambda text: text.replace(b"_wrapper_subclass", b"_other"), "never run"),
    ],
)
def test_a_damaged_subclass_is_refused(with_weight, entry, change, message):
    with pytest.raises(geartrain.Error, match=message):
        with_weight(entry, change)


def test_a_flipped_bit_in_a_subclass_is_found(subclass, tmp_path):
    data = bytearray(subclass[0])
    data[data.index(b"archive/data/0") + 1000] ^= 1
    (tmp_path / "model.pt2").write_bytes(data)
    with pytest.raises(geartrain.Error, match="weight_0: its bytes do not match their CRC"):
        geartrain.load(tmp_path / "model.pt2")


def test_no_change_to_a_subclass_pickle_crashes(subclass, with_weight):
    refused = 0
    for place, byte in torch.randint(700, (150, 2)).tolist():
        try:
            with_weight(
                "data.pkl", lambda t, p=place, b=byte: t[:p] + bytes([b % 256]) + t[p + 1 :]
            )
        except geartrain.Error:
            refused += 1
    assert refused > 50


def test_a_subclass_that_is_used_whole_is_refused():
    class Returned(nn.Sequential):
        def forward(self, x):
            return x + 1, self[0].weight

    module = by_torchao(Returned(nn.Linear(64, 64)), "w8")
    with pytest.raises(geartrain.Error, match="0.weight is a tensor subclass"):
        geartrain.load(export_to_file(module, (rand(2),)))
