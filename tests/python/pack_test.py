"""Packed files load as the exported model does under their configuration, or are refused."""

import json
import os
import resource
import signal
import struct
import zlib

import geartrain
import numpy
import pytest
import safetensors.torch
import torch
from helpers import (
    EXAMPLES,
    Function,
    assert_same,
    config_file,
    export_to_file,
    ir_file,
    report,
    run_command,
)
from torch import nn
from torch.export import Dim
from torch.utils._pytree import tree_leaves, tree_structure

INT4 = {"quantize": {"weights": "int4"}}
STORED = EXAMPLES.parent / "tests/packed"
HEADER = struct.Struct("<16sIIQQQQQ")


class Decoder(nn.Module):
    """Has a tied table, a cache of zeros, other state, a branch, and nested arguments."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(96, 128)
        self.inner = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128))
        self.register_buffer("cache", torch.zeros(4096, 128))
        self.register_buffer("count", torch.tensor([3.0]))
        self.register_buffer("keep", torch.arange(96) % 3 > 0)

    def forward(self, ids, *, extra):
        x = self.inner(self.table(ids)) + self.cache[0] * extra["scale"]
        self.cache[0] += x[0]
        self.count += 1
        logits = nn.functional.linear(x, self.table.weight) * self.keep
        late = torch.cond(self.count.sum() > 4, lambda c: c * 2.5, lambda c: -c, (self.count + 0,))
        return {"logits": logits, "rest": (late, None)}


def call(model, length):
    return model(torch.arange(length) * 7 % 96, extra={"scale": torch.tensor(0.5)})


def assert_identical(got, want):
    assert tree_structure(got) == tree_structure(want)
    for mine, theirs in zip(tree_leaves(got), tree_leaves(want), strict=True):
        assert mine is theirs is None or torch.equal(mine, theirs)


@pytest.fixture(scope="module")
def decoder():
    torch.manual_seed(0)
    module = Decoder().requires_grad_(False)
    sizes = {"ids": {0: Dim("length", max=64)}, "extra": {"scale": None}}
    kwargs = {"extra": {"scale": torch.tensor(1.0)}}
    return module, export_to_file(module, (torch.arange(4),), kwargs=kwargs, dynamic_shapes=sizes)


@pytest.fixture(scope="module")
def packed(decoder, tmp_path_factory):
    path = tmp_path_factory.mktemp("packed") / "model.gt"
    run_command("pack", decoder[1], "--config", config_file(INT4), "--output", path)
    return path


def test_it_runs_as_the_exported_model_does_under_the_configuration(decoder, packed):
    direct, model = geartrain.load(decoder[1], config=INT4), geartrain.load(packed)
    assert (model.inputs, model.outputs) == (direct.inputs, direct.outputs)
    assert model.memory()["weights_bytes"] == direct.memory()["weights_bytes"]
    first = call(direct, 4)
    assert_identical(call(model, 4), first)
    for length in (9, 1):
        assert_identical(call(model, length), call(direct, length))
    assert_identical(call(model.session(), 4), first)
    model.reset()
    assert_identical(call(model, 4), first)
    assert_identical(
        call(geartrain.load(packed, device="reference"), 4),
        call(geartrain.load(decoder[1], device="reference", config=INT4), 4),
    )


def test_it_has_the_size_of_its_weights_and_none_of_the_cache(packed):
    codes = 96 * 128 + 2 * 128 * 256 // 2
    assert codes < packed.stat().st_size < codes + 40_000


def test_without_a_configuration_it_gives_eagers_results_and_can_be_quantized_later(
    decoder, tmp_path
):
    module, path = decoder
    geartrain.pack(path, tmp_path / "plain.gt")
    model, eager = geartrain.load(tmp_path / "plain.gt"), Decoder()
    eager.load_state_dict(module.state_dict())
    with torch.no_grad():
        for length in (3, 5):
            assert_same(call(model, length), call(eager, length))
    want = call(geartrain.load(path, config=INT4), 5)
    assert_identical(call(geartrain.load(tmp_path / "plain.gt", config=INT4), 5), want)
    geartrain.pack(tmp_path / "plain.gt", tmp_path / "again.gt", config=INT4)
    assert_identical(call(geartrain.load(tmp_path / "again.gt"), 5), want)


def test_every_command_takes_it(packed):
    assert report("check", packed)["ok"]
    assert [tensor["name"] for tensor in report("inspect", packed)["inputs"]] == [
        "ids",
        "extra_scale",
    ]
    assert len(report("run", packed, "--random-inputs", "--shape", "ids=7")["outputs"]) == 2
    run_command("run", packed, "--random-inputs", "--verify")
    assert report("bench", packed, "--runs", 1)["latency"]["runs"] == 1
    assert report("memory", packed)["plans"][0]["weights_bytes"] > 4096 * 128 * 4
    assert "quantized_matmul" in run_command("opt", packed).stdout


def test_nothing_that_a_device_asks_for_is_in_the_file(tmp_path):
    module = nn.Linear(256, 256, bias=False).bfloat16().float()
    path = export_to_file(module, (torch.randn(2, 256),))
    for device in ("cpu", "reference"):
        geartrain.pack(path, tmp_path / device, device=device)
    assert (tmp_path / "cpu").read_bytes() == (tmp_path / "reference").read_bytes()
    assert geartrain.load(tmp_path / "cpu", "cpu").memory()["weights_bytes"] < 3 * 256 * 256
    named = geartrain.pack(path, tmp_path / "narrow", config={"enabled_passes": ["narrow_weights"]})
    assert named["bytes"] == (tmp_path / "narrow").stat().st_size < 3 * 256 * 256


def test_bfloat16_is_applied_and_auto_is_left_to_each_processor(tmp_path):
    module, x, output = nn.Linear(256, 256), torch.randn(2, 256), tmp_path / "model.gt"
    path = export_to_file(module, (x,))
    for dtype, weight_bytes in [("auto", 4), ("bfloat16", 2)]:
        config = {"compute_dtype": dtype}
        done = geartrain.pack(path, output, config=config)
        assert (done["bytes"] // 256**2, done["stored_keys"]) == (weight_bytes, config)
        for given in (None, config):
            assert_identical(
                geartrain.load(output, config=given)(x), geartrain.load(path, config=config)(x)
            )
    with pytest.raises(geartrain.Error, match="compute_dtype was applied"):
        geartrain.load(output, config={"compute_dtype": "float32"})


def test_the_seed_is_that_of_each_load(tmp_path):
    x = torch.zeros(64)
    path = export_to_file(Function(torch.rand_like), (x,))
    geartrain.pack(path, tmp_path / "model.gt")
    run_command("opt", path, "--output", tmp_path / "model.ir")
    want = geartrain.load(path, config={"seed": 5})(x)
    for stored in (tmp_path / "model.gt", tmp_path / "model.ir"):
        assert torch.equal(geartrain.load(stored, config={"seed": 5})(x), want)
        assert not torch.equal(geartrain.load(stored)(x), want)


def test_other_keys_hold_at_each_load_unless_it_gives_them(tmp_path):
    torch.manual_seed(0)
    module, x = nn.Linear(64, 64), torch.randn(3, 64)
    path = export_to_file(module, (x,), dynamic_shapes=({0: Dim("batch")},))
    keys = {
        "shape_handling": [{"type": "BATCHSIZE", "gears": [4, 8]}],
        "disabled_passes": ["fusion"],
    }
    done = report("pack", path, "--config", config_file(keys | INT4), "--output", tmp_path / "a.gt")
    assert (done["format_version"], done["applied_keys"], done["stored_keys"]) == (
        1,
        ["quantize"],
        keys,
    )
    again = geartrain.pack(tmp_path / "a.gt", tmp_path / "b.gt", config="max_plans: 3")
    assert (again["applied_keys"], again["stored_keys"]) == (["quantize"], keys | {"max_plans": 3})

    def passes(*flags):
        return {run["name"] for run in report("opt", tmp_path / "b.gt", *flags)["passes"]}

    assert passes("--enable-pass", "fusion") - passes() == {"fusion"}
    assert passes() - passes("--disable-pass", "schedule") == {"schedule"}
    own = {"shape_handling": [{"type": "BATCHSIZE", "gears": [16]}]}
    for config, gears in [(keys, None), (own, own)]:
        model = geartrain.load(tmp_path / "b.gt", config=gears)
        direct = geartrain.load(path, config=keys | config | INT4)
        assert_identical(model(x), direct(x))
        shapes = [[gear["sizes"] for gear in each.stats()["gears"]] for each in (model, direct)]
        assert shapes[0] == shapes[1] != []


def test_a_fixed_batch_is_split_only_where_the_exported_one_would_be(tmp_path):
    gears, x, output = {"shape_handling": []}, torch.randn(3, 4), tmp_path / "model.gt"
    apart = export_to_file(Function(torch.tanh), (x[:1],))
    geartrain.pack(apart, output, config=gears)
    assert_same(geartrain.load(output)(x), x.tanh())
    # With one row the sum is that row, so a simplified graph no longer shows it.
    mixing = export_to_file(Function(lambda x: x * x.sum(0, keepdim=True)), (x[:1],))
    for at_pack, message in [(gears, "mixes the rows"), (None, "packed with this shape_handling")]:
        geartrain.pack(mixing, output, config=at_pack)
        with pytest.raises(geartrain.Error, match=message):
            geartrain.load(output, config=gears)(x)


def test_weights_are_replaced_as_it_is_packed(tmp_path):
    module, other, x = nn.Linear(4, 3), nn.Linear(4, 3), torch.randn(2, 4)
    safetensors.torch.save_file(other.state_dict(), weights := tmp_path / "weights")
    program, config = torch.export.export(module, (x,)), {"weights": str(weights)}
    with pytest.raises(geartrain.Error, match="would overwrite"):
        geartrain.pack(program, weights, config=config)
    geartrain.pack(program, tmp_path / "model.gt", config=config)
    weights.unlink()
    assert_same(geartrain.load(tmp_path / "model.gt")(x), other(x))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"optimizer": {"type": "sgd"}}, "training and optimizer cannot be packed"),
        ({"tp_size": 2}, "tp_size cannot be packed"),
        ({"enable_mpi": True}, "enable_mpi cannot go into a packed file"),
        ({"tp_whole": ["table"]}, "tp_whole cannot go into"),
        ({"max_loop_iterations": 5}, "max_loop_iterations cannot go into"),
        (INT4 | {"disabled_passes": ["quantize"]}, "quantize cannot go into"),
        ({"quantise": {}}, "did you mean 'quantize'"),
    ],
)
def test_keys_that_cannot_be_packed(decoder, config, message, tmp_path):
    with pytest.raises(geartrain.Error, match=message):
        geartrain.pack(decoder[1], tmp_path / "model.gt", config=config)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (INT4, "quantize was applied when the file was packed"),
        ({"weights": "other.safetensors"}, "weights cannot replace those of a packed file"),
        ({"tp_size": 2}, "tp_size cannot split"),
        ({"disabled_passes": ["quantize"]}, "the pass 'quantize' ran when the file was packed"),
    ],
)
def test_keys_that_come_too_late(packed, config, message):
    with pytest.raises(geartrain.Error, match=f"model.gt: {message}"):
        geartrain.load(packed, config=config)
    assert (
        message
        in run_command("memory", packed, "--config", config_file(config), exit_code=1).stderr
    )


def test_it_cannot_be_trained(packed):
    with pytest.raises(geartrain.Error, match="training needs the exported model"):
        geartrain.Trainer(packed)
    assert (
        "training needs the exported" in run_command("check", packed, "--train", exit_code=1).stderr
    )


def refusal(path, contents):
    path.write_bytes(contents)
    with pytest.raises(geartrain.Error) as caught:
        geartrain.load(path)
    return str(caught.value)


def test_a_damaged_file_is_refused_with_the_cause(packed, tmp_path):
    good, path = packed.read_bytes(), tmp_path / "bad.gt"
    head = HEADER.unpack_from(good)[3]
    for place in [*range(20, 64), 70, head // 2, head - 1, head, len(good) // 2, len(good) - 1]:
        bad = bytearray(good)
        bad[place] ^= 0x10
        cause = "weights do not match" if place >= head else "the packed file is "
        assert cause in refusal(path, bad), place
    for size in (5, 63, 64, head - 1, head, len(good) - 1):
        assert "bad.gt: the packed file is cut off" in refusal(path, good[:size])
    assert "too long" in refusal(path, good + b"\0")
    assert "format version 2, but" in refusal(path, good[:16] + b"\2" + good[17:])


def test_every_piece_of_a_large_file_is_checked(tmp_path):
    module, x, path = nn.Linear(1200, 1200), torch.randn(1, 1200), tmp_path / "model.gt"
    geartrain.pack(export_to_file(module, (x,)), path)
    assert_same(geartrain.load(path)(x), module(x))
    good = path.read_bytes()
    for place in (1 << 20, 3 << 20, 5 << 20):
        assert "weights do not match" in refusal(path, good[:place] + bytes(8) + good[place + 8 :])


def handmade(text, data=b"", settings=None, sizes=None):
    """A file with right checksums, written from the description of the format."""
    keys = {"applied_keys": [], "applied_passes": [], "stored_keys": {}} | (settings or {})
    notes, graph = json.dumps(keys).encode(), f"geartrain-ir 1\n{text}".encode()
    sizes, data = sizes or [len(data)], data.ljust(64, b"\0")
    rest = notes + graph + struct.pack(f"<{len(sizes)}QI", *sizes, zlib.crc32(data))
    rest += bytes(-len(rest) % 64)
    counts = struct.pack("<5Q", 64 + len(rest), len(data), len(notes), len(graph), len(sizes))
    start = b"\x89geartrain-\r\n\x1a\n!" + struct.pack("<II", 1, zlib.crc32(counts + rest))
    return start + counts + rest + data


def test_a_file_with_right_checksums_is_still_checked(tmp_path):
    text, path = "%c = constant {data = #0} : bool[2] output(%c)", tmp_path / "model.gt"
    path.write_bytes(handmade(text, b"\1\0"))
    assert geartrain.load(path)().tolist() == [True, False]
    for contents, message in [
        (handmade(text, b"\1\2"), "neither 0 nor 1"),
        (handmade(text, b"\1"), "needs 2 bytes, but the data has 1"),
        (handmade(text, sizes=[2**64 - 1]), "impossible size"),
        (handmade(text.replace("#0", "#1"), b"\1\0"), "has no buffer #1"),
        (handmade(text, b"\1\0", {"applied_keys": 3}), "settings are malformed"),
        (handmade(text, b"\1\0", {"stored_keys": {"weights": "a"}}), "which no file may set"),
        (handmade(text, b"\1\0", {"stored_keys": {"enabled_passes": 1}}), "its stored keys"),
    ]:
        assert message in refusal(path, contents)
    with pytest.raises(geartrain.Error, match="has no buffer #0"):
        geartrain.load(ir_file(text))


def test_a_failure_leaves_every_file_as_it_was(decoder, packed, tmp_path):
    source, output = tmp_path / "model.gt", tmp_path / "old.gt"
    source.write_bytes(packed.read_bytes())
    output.write_bytes(b"old")
    output.chmod(0o640)
    (tmp_path / "link").symlink_to(source)
    os.link(source, tmp_path / "twin")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name, message in [
        ("model.gt", "would overwrite"),
        ("link", "would overwrite"),
        ("twin", "would overwrite"),
        ("absent/model.gt", "absent/model.gt: cannot write"),
        (".", "not a regular file"),
    ]:
        with pytest.raises(geartrain.Error, match=message):
            geartrain.pack(source, tmp_path / name)

    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    full = run_command(
        "pack", decoder[1], "--output", output, exit_code=1, preexec_fn=fill_the_disk
    )
    assert "old.gt: cannot write" in full.stderr
    run_command("pack", ir_file("%x = nothing"), "--output", output, exit_code=1)
    run_command("pack", source, exit_code=2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    run_command("pack", source, "--output", output)
    assert (output.stat().st_mode & 0o777, report("check", output)["ok"]) == (0o640, True)


def test_version_1_still_loads():
    """The file has int4 weights that lose nothing, state of zeros, a dynamic batch and gears."""
    weight = (numpy.arange(64)[:, None] * 3 + numpy.arange(64) * 5) % 16 - 8
    x = (numpy.arange(3 * 64).reshape(3, 64) % 7 % 3 - 1).astype(numpy.float32)
    model = geartrain.load(STORED / "version1.gt")
    for calls in (1, 2):
        result = model(x=x)
        assert_same(result["y"], torch.tensor(x @ weight.T + numpy.arange(64)).float())
        assert result["calls"].tolist() == [calls]
    assert [gear["hits"] for gear in model.stats()["gears"]] == [2]
    with pytest.raises(geartrain.Error, match="quantize was applied"):
        geartrain.load(STORED / "version1.gt", config=INT4)
