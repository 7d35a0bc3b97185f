"""The programs of one archive share their weights and their buffers."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import geartrain
import pytest
import torch
import transcribe
import transformers
from helpers import assert_same, export_to_file, ir_file, report, run_command
from packages import IDS, Part, follow, save_package, three_parts
from safetensors.torch import save_file
from torch import nn
from torch.export import Dim


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save_package(
        tmp_path_factory.mktemp("package"), three_parts(), IDS, ({1: Dim("n", min=1)},)
    )


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_programs_share_a_state_and_sessions_do_not(path, device):
    package, parts = geartrain.load_package(path, device), three_parts()
    assert list(package) == ["plain", "read", "write"] and "read" in package and "x" not in package
    assert package.memory()["weights_bytes"] < 1.05 * 1000 * 64 * 4
    session = package.session()
    follow(session, parts)
    twin, twin_parts = session.copy(), copy.deepcopy(parts)
    follow(twin, twin_parts)
    follow(session, parts)
    follow(package, three_parts())
    assert package.memory()["sessions_bytes"] == 2 * 65 * 4
    session.reset()
    package.reset()
    follow(session, three_parts())
    follow(package, three_parts())
    reader = twin["read"]
    del package, session, twin
    gc.collect()
    assert_same(reader(IDS), twin_parts["read"](IDS))


def test_calls_on_one_state_take_turns_and_run_together(path):
    package, parts = geartrain.load_package(path), three_parts()
    sessions = [package.session() for _ in range(3)]

    def work(index):
        ids = IDS.repeat(1, index % 5 + 1) if index % 2 else IDS
        return sessions[0]["read" if index % 2 else "write"](ids)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(40)))
    fresh = parts["read"](IDS)
    for _ in range(20):
        parts["write"](IDS)
    got = package["read"].call_many([(session["read"], (IDS,)) for session in sessions])
    assert_same(got, [parts["read"](IDS), fresh, fresh])
    got = package["plain"].call_many([(sessions[0]["plain"], (IDS,)), (None, (IDS,))])
    assert_same(got, [parts["plain"](IDS)] * 2)
    with pytest.raises(geartrain.Error, match="another model"):
        package["read"].call_many([(sessions[0]["write"], (IDS,))])


def test_gears_and_other_weights_hold_for_every_program(path, tmp_path):
    parts = three_parts()
    parts["write"].table.weight.normal_()
    parts["write"].memory.normal_()
    tensors = {k: v.clone() for part in parts.values() for k, v in part.state_dict().items()}
    save_file(tensors, tmp_path / "weights")
    config = {"weights": str(tmp_path / "weights"), "strict_gears": True}
    config["shape_handling"] = [{"type": "SEQLEN", "gears": [8]}]
    package = geartrain.load_package(path, config=config)
    follow(package, parts)
    assert package["read"].stats()["gears"][0]["hits"] == 3
    assert package.memory()["weights_bytes"] < 1.05 * 1000 * 64 * 4
    save_file({**tensors, "stray": torch.ones(1)}, tmp_path / "weights")
    geartrain.load_package(path, config=config)
    save_file({"stray": torch.ones(1)}, tmp_path / "weights")
    with pytest.raises(geartrain.Error, match="there is no '"):
        geartrain.load_package(path, config=config)


def test_one_budget_covers_the_package(tmp_path):
    parts = {name: Part(lambda m, x: m.table(x), table=nn.Embedding(4096, 256)) for name in "ab"}
    path = save_package(tmp_path, parts)
    follow(geartrain.load_package(path, config={"memory_budget": 9 << 20}), parts, "a b")
    geartrain.load(path, program="a", config={"memory_budget": 6 << 20})(IDS)
    with pytest.raises(geartrain.Error, match="memory_budget"):
        geartrain.load_package(path, config={"memory_budget": 6 << 20})["a"](IDS)


@pytest.mark.parametrize(
    "config", [{}, {"quantize": {"weights": "int4"}}, {"enabled_passes": ["merge_products"]}]
)
def test_weights_stay_shared_after_the_passes(config, tmp_path):
    torch.manual_seed(0)
    layers = nn.ModuleList(nn.Linear(256, 256, bias=False) for _ in range(3)).bfloat16().float()
    part = Part(lambda m, x: torch.stack([layer(x) for layer in m.layers]), layers=layers)
    inputs = {"prefill": torch.randn(40, 256), "step": torch.randn(1, 256)}
    path = save_package(tmp_path, dict.fromkeys(inputs, part), inputs)
    package = geartrain.load_package(path, config=config)
    for name, x in inputs.items():
        alone = geartrain.load(path, config=config, program=name)
        assert_same(package[name](x), alone(x))
        assert package.memory()["weights_bytes"] < 1.1 * alone.memory()["weights_bytes"]


def add_to(name):
    return lambda m, ids: m.get_buffer(name).add_(ids.sum()).sum()


def total_of(*names):
    return lambda m, ids: sum(m.get_buffer(name).sum() for name in names) + ids


def test_only_names_join_buffers(tmp_path):
    tied, apart = torch.zeros(4), torch.zeros(4)
    parts = {
        "write": Part(add_to("a"), a=tied, b=tied),
        "tied": Part(total_of("b"), b=tied),
        "equal": Part(add_to("c"), c=apart, a=torch.ones(7)),
    }
    package = geartrain.load_package(save_package(tmp_path, parts))
    follow(package, parts, "write tied equal write equal tied")


WHOLE = torch.zeros(4)


@pytest.mark.parametrize(
    ("buffers", "message"),
    [
        ({"a": torch.ones(4)}, "start with different values"),
        ({"a": torch.zeros(5)}, r"one is f32\[4\] and the other f32\[5\]"),
        ({"a": WHOLE, "part": WHOLE[:2]}, "shares part of its storage with 'part'"),
        ({"a": torch.zeros(4), "b": torch.zeros(4)}, "two tensors in program 'read'"),
    ],
)
def test_buffers_that_cannot_have_been_one_are_refused(buffers, message, tmp_path):
    tied = torch.zeros(4)
    parts = {"write": Part(add_to("a"), a=tied, b=tied)}
    parts["read"] = Part(total_of(*buffers), **buffers)
    with pytest.raises(geartrain.Error, match=message):
        geartrain.load_package(save_package(tmp_path, parts))


def test_a_cache_that_one_program_narrows_is_narrow_in_all(tmp_path):
    def attend(m, x):
        m.cache.index_copy_(2, torch.tensor([1]), x)
        return nn.functional.scaled_dot_product_attention(x, m.cache, m.values)

    cache, x = torch.zeros(1, 2, 8, 16), torch.randn(1, 2, 1, 16).bfloat16().float()
    parts = {
        "attend": Part(attend, cache=cache, values=torch.randn(1, 2, 8, 16)),
        "double": Part(lambda m, x: m.cache.mul_(2).sum(2) + x[:, 0], cache=cache),
        "look": Part(lambda m, x: m.cache + x, cache=cache),
    }
    package = geartrain.load_package(
        save_package(tmp_path, parts, x), config={"compute_dtype": "bfloat16"}
    )
    session = package.session()
    for name in ("attend", "look", "double", "look", "attend", "look"):
        assert_same(session[name](x), parts[name](x), 3e-2 if name == "attend" else 1e-4)
    assert package.memory()["sessions_bytes"] == cache.nbytes // 2


def test_one_program_loads_and_packs_alone(path, tmp_path):
    parts = three_parts()
    geartrain.pack(path, tmp_path / "write.gt", program="write")
    alone = {"read": geartrain.load(path, program="read")}
    alone["write"] = geartrain.load(tmp_path / "write.gt")
    alone["plain"] = geartrain.load(path, config={"program": "plain"})
    follow(alone, parts, "read plain write write")
    assert len(report("inspect", path, "--program", "write")["weights"]) == 3
    run_command("run", path, "--program", "read", "--random-inputs", "--verify")
    assert "choose one with" in run_command("run", path, "--random-inputs", exit_code=1).stderr
    lone = save_package(tmp_path, {"only": parts["plain"]})
    assert_same(geartrain.load(lone)(IDS), parts["plain"](IDS))
    plain = geartrain.load_package(export_to_file(parts["plain"], (IDS,)))
    assert_same(plain.session()["model"](IDS), parts["plain"](IDS))


def test_mistakes_are_named(path, tmp_path):
    package, text = geartrain.load_package(path), ir_file("%x = input : f32[] output(%x)")
    bad = {
        "good": three_parts()["plain"],
        "bad": Part(lambda m, ids: ids + torch.poisson(torch.ones(3))),
    }
    for message, attempt in {
        "package of the programs 'plain', 'read', 'write'": lambda: geartrain.load(path),
        "choose one with `program`": lambda: geartrain.pack(path, tmp_path / "packed"),
        "no program 'raed', only 'plain', 'read'": lambda: geartrain.load(path, program="raed"),
        "no program 'read', only 'model'": lambda: geartrain.load(text, program="read"),
        "program must be a name": lambda: geartrain.load(path, program=3),
        "takes no `program`": lambda: geartrain.load_package(path, config={"program": "read"}),
        "^there is no program 'x'": lambda: package["x"],
        "no program 0": lambda: package.session()[0],
        "cannot be copied": lambda: pickle.dumps(package),
        "program 'bad': the model uses": lambda: geartrain.load_package(
            save_package(tmp_path, bad)
        ),
    }.items():
        with pytest.raises(geartrain.Error, match=message):
            attempt()


def test_a_small_whisper_gives_the_tokens_of_transformers(tmp_path):
    torch.manual_seed(0)
    config = {"vocab_size": 99, "d_model": 32, "num_mel_bins": 8, "init_std": 0.3}
    config |= {"max_source_positions": 20, "max_target_positions": 16}
    config |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    for part in ("encoder", "decoder"):
        config |= {f"{part}_layers": 2, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 48}
    config = transformers.WhisperConfig(decoder_start_token_id=1, **config)
    whisper = transformers.WhisperForConditionalGeneration(config)
    transcribe.export(whisper, tmp_path / "whisper.pt2")
    package = geartrain.load_package(tmp_path / "whisper.pt2")
    settings = SimpleNamespace(
        suppress_tokens=[], begin_suppress_tokens=[], max_length=16, eos_token_id=None
    )
    for features in torch.randn(2, 1, 8, 40):
        tokens = [1, 2, 3, *transcribe.transcribe(package, features.numpy(), [1, 2, 3], settings)]
        logits = whisper(features, decoder_input_ids=torch.tensor([tokens[:-1]])).logits
        assert logits[0, 2:].argmax(-1).tolist() == tokens[3:] and len(set(tokens[3:])) > 2
