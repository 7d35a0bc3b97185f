"""New sizes are bound into a template, and wait for no pass."""

import os
import pickle
import random
import subprocess
import sys

import geartrain
import pytest
import torch
import transformers
from helpers import Function, assert_same, export_to_file, ir_file, report
from torch import nn
from torch.export import Dim
from torch.nn import functional
from torch.utils._pytree import tree_map
from transformers.integrations.executorch import register_dynamic_cache_export_support

# This pass needs fixed sizes, so each plan then runs all passes. It leaves float32 models alone.
WITHOUT_TEMPLATES = {"enabled_passes": ["additive_masks"]}
BATCH, LENGTH = Dim("batch", min=0, max=8), Dim("length", min=0, max=64)
SMALL = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}

CALLER = """
import pickle, sys, geartrain
path, config, calls = pickle.load(sys.stdin.buffer)
model = geartrain.load(path, config=config)
for call in calls:
    print("CALL", file=sys.stderr, flush=True)
    model(**call) if isinstance(call, dict) else model(*call)
"""


def calls_that_ran_passes(path, calls, config=None):
    """Their places. Each call is a tuple of arguments, or a dict of them."""
    job = pickle.dumps((path, config, tree_map(torch.Tensor.numpy, calls)))
    command, environment = [sys.executable, "-c", CALLER], {**os.environ, "GEARTRAIN_LOG": "info"}
    done = subprocess.run(command, input=job, capture_output=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr
    return [i for i, log in enumerate(done.stderr.split(b"CALL")[1:]) if b"pass '" in log]


class FirstResult(nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model.eval().requires_grad_(False), options

    def forward(self, ids, mask=None):
        return self.model(input_ids=ids, attention_mask=mask, **self.options)[0]


def llama():
    config = transformers.LlamaConfig(**SMALL, intermediate_size=48, num_key_value_heads=2)
    return transformers.LlamaForCausalLM(config).eval().requires_grad_(False)


def tokens(batch, length):
    return (torch.randint(50, (batch, length)),)


def padded_tokens(batch, length):
    mask = torch.arange(length) < torch.randint(1, length + 1, (batch, 1))
    return (*tokens(batch, length), mask.long())


def convolutions():
    layers = [nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(3, 1, 1)]
    layers += [nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Conv2d(16, 8, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)).eval()


NETWORKS = {
    "llama": (lambda: FirstResult(llama(), use_cache=False), tokens),
    "bert": (
        lambda: FirstResult(
            transformers.BertModel(transformers.BertConfig(**SMALL, intermediate_size=48))
        ),
        padded_tokens,
    ),
    "convolutions": (convolutions, lambda batch, _: (torch.randn(batch, 3, 12, 12),)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_after_one_call_of_each_class_no_size_runs_a_pass(name):
    torch.manual_seed(0)
    build, inputs = NETWORKS[name]
    module, example = build(), inputs(2, 5)
    sizes = {0: Dim("batch", min=1, max=8), 1: Dim("length", min=1, max=64)}
    shapes = [{0: sizes[0]} if x.is_floating_point() else sizes for x in example]
    path = export_to_file(module, example, dynamic_shapes=shapes)
    draw = random.Random(1)
    calls = [inputs(1, 1), inputs(1, 9), inputs(3, 1)]
    calls += [inputs(draw.randint(1, 8), draw.randint(1, 64)) for _ in range(20)]
    assert set(calls_that_ran_passes(path, calls)) <= {0, 1, 2}

    model = geartrain.load(path, config={"max_plans": 3, "poison_memory": True})
    for call in calls:
        assert_same(model(*call), module(*call))
    assert report("check", path)["fallback"] == []


def test_generates_with_a_dynamic_cache():
    torch.manual_seed(0)
    register_dynamic_cache_export_support()
    module, prompt = llama(), tokens(1, 6)[0]
    example = {"input_ids": tokens(1, 3)[0], "past_key_values": module(prompt).past_key_values}
    shapes, past = torch.export.ShapesCollection(), Dim("past", min=0, max=100)
    shapes[example["input_ids"]] = {1: Dim("length", min=1, max=64)}
    for layer in example["past_key_values"].layers:
        shapes[layer.keys] = shapes[layer.values] = {2: past}
    path = export_to_file(module, (), kwargs=example, dynamic_shapes=shapes)

    model, cache, eager_cache = geartrain.load(path), transformers.DynamicCache(), None
    for layer in range(2):
        cache.update(torch.zeros(1, 2, 0, 8), torch.zeros(1, 2, 0, 8), layer)
    ids = prompt
    for _ in range(40):
        got = model(input_ids=ids, past_key_values=cache)
        want = module(ids, past_key_values=eager_cache)
        assert_same(got, want)
        cache, eager_cache = got.past_key_values, want.past_key_values
        ids = got.logits[:, -1:].argmax(-1)
    assert cache.get_seq_length() == 45
    # The example, the prompt and the first token each made a template.
    assert (model.stats()["plans_compiled"], model.stats()["plans_bound"]) == (41, 38)

    def step(length, past):
        layers = [torch.zeros(1, 2, past, 8)] * 2
        parts = {"key_cache": layers, "value_cache": layers}
        return {"input_ids": tokens(1, length)[0], "past_key_values": parts}

    calls = [step(6, 0), *[step(1, past) for past in range(6, 46)], step(9, 0), step(7, 46)]
    assert calls_that_ran_passes(path, calls) == [0, 1]


def masked(x, shift, compare):
    positions = torch.arange(x.shape[1])
    mask = compare(positions[None, :], positions[:, None] + shift) | (positions == 0)
    return functional.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], mask)[:, 0]


def attends(x, shift, compare):
    positions = torch.arange(x.shape[1])
    mask = compare(positions[None, :], positions[:, None] + shift)
    return functional.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None], mask)[:, 0]


def counted(x, start, compare):
    positions = torch.arange(x.shape[1])
    joined = torch.cat([torch.tensor([start]), positions])
    return x + compare(joined[1:] - joined[:-1], 1).cumsum(0)[:, None]


def random_step(draw):
    """Keeps the shape [batch, length, 4]."""
    n, compare = draw.randint(-1, 2), draw.choice([torch.le, torch.lt, torch.ne, torch.eq])
    table, weight = torch.randn(70, 4), torch.randn(4, 4) / 2
    return draw.choice(
        [
            lambda x: masked(x, n, compare),
            lambda x: attends(x, 0, torch.le),
            lambda x: attends(x, abs(n) + 1, torch.lt),
            lambda x: counted(x, n, compare),
            lambda x: x + table[torch.arange(x.shape[1]) + n],
            lambda x: x + table[: x.shape[1]].flip(0),
            lambda x: x[:, torch.arange(x.shape[1]) - abs(n) // 2],
            lambda x: x * compare(torch.arange(x.shape[1]), x.shape[1] - n)[:, None],
            lambda x: x * compare(torch.arange(x.shape[0])[:, None, None], n),
            lambda x: x + (torch.arange(x.shape[1]) * 0.3).cos()[:, None] / (x.shape[0] + 1),
            lambda x: (x.transpose(0, 1) @ weight).tanh().transpose(0, 1),
            lambda x: torch.cat([x, -x], 1)[:, ::2],
            lambda x: functional.pad(x, (0, 0, 1, 0))[:, :-1] + x.sum(1, keepdim=True) / 64,
            lambda x: torch.cond(
                x.sum() > 0, lambda y: y + torch.arange(y.shape[1])[:, None], torch.sin, (x,)
            ),
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("GEARTRAIN_SEEDS", "6"))))
def test_random_programs_agree_with_eager_at_all_sizes(seed):
    torch.manual_seed(seed)
    draw = random.Random(seed)
    steps = [random_step(draw) for _ in range(8)]

    def program(x):
        return [step(x) for step in steps] + [steps[2](steps[1](steps[0](x)))]

    path = export_to_file(
        Function(program), (torch.randn(3, 7, 4),), dynamic_shapes=(({0: BATCH, 1: LENGTH},),)
    )
    model = geartrain.load(path, config={"max_plans": 2, "poison_memory": True})
    sizes = [(batch, length) for batch in (0, 1, 2, 4, 8) for length in (0, 1, 2, 3, 4, 17, 64)]
    for batch, length in draw.sample(sizes, len(sizes)):
        x = torch.randn(batch, length, 4)
        assert_same(model(x), program(x))


def test_results_do_not_depend_on_the_order_of_calls():
    torch.manual_seed(0)
    module = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    shapes = ({0: Dim("batch", min=1, max=8), 1: Dim("length", min=1, max=64)},)
    path = export_to_file(module, (torch.randn(2, 5, 16),), dynamic_shapes=shapes)
    calls = [torch.randn(batch, length, 16) for batch in (1, 3) for length in (1, 2, 16, 50)]
    forward, backward = geartrain.load(path), geartrain.load(path)
    results = [forward(x) for x in calls]
    for x, result in reversed(list(zip(calls, results, strict=True))):
        assert torch.equal(backward(x), result)


UNSUITED = {
    "requirement": 'require() {holds = lt(s, 6), message = "too long"}\n output(%x)',
    # Nothing but the slice's shape rule would notice, since its elements are all the same.
    "shape rule": """%one = constant() {data = [1]} : i64[]
        %ones = broadcast(%one) {shape = [5]}
        %some = slice(%ones) {starts = [0], shape = [s], steps = [1]}
        %same = eq(%some, %one)
        output(%same)""",
}


@pytest.mark.parametrize("name", UNSUITED)
def test_sizes_are_refused_as_without_templates(name):
    path = ir_file(f"symbol s in [1, 9]\n%x = input() {{example = [3]}} : f32[s]\n{UNSUITED[name]}")
    messages = []
    for config in ({}, WITHOUT_TEMPLATES):
        model = geartrain.load(path, config=config)
        with pytest.raises(geartrain.Error, match="do not suit") as refusal:
            model(torch.ones(6))
        messages.append(str(refusal.value))
        assert model(torch.ones(5)).tolist() == [1] * 5
    assert messages[0] == messages[1]


def test_an_index_beyond_a_table_fails_only_its_call():
    table = torch.randn(6)
    function = Function(lambda x: x + table[torch.arange(x.shape[0])])
    path = export_to_file(function, (torch.ones(3),), dynamic_shapes=(({0: LENGTH},),))
    model = geartrain.load(path)
    with pytest.raises(geartrain.Error, match="out of"):
        model(torch.ones(7))
    assert_same(model(torch.ones(6)), table + 1)


def test_a_large_table_is_computed_by_each_call_and_not_kept():
    row = torch.rand(1024)
    function = Function(lambda x: torch.arange(x.shape[0])[:, None] * row + x)
    shapes = (({0: Dim("rows", max=4096)},),)
    model = geartrain.load(export_to_file(function, (torch.ones(3, 1),), dynamic_shapes=shapes))
    assert_same(model(torch.ones(2048, 1)), function(torch.ones(2048, 1)))
    assert model.memory()["weights_bytes"] < 1 << 20
    assert_same(model(torch.ones(512, 1)), function(torch.ones(512, 1)))
    assert model.memory()["weights_bytes"] > 2 << 20


def test_attention_is_rounded_at_the_sizes_where_it_is_without_templates():
    torch.manual_seed(0)
    shapes = (({2: Dim("queries", min=1, max=64)}, {2: Dim("keys", min=1, max=512)}),)
    function = Function(lambda q, k: functional.scaled_dot_product_attention(q, k, k))
    example = (torch.ones(1, 2, 3, 16), torch.ones(1, 2, 5, 16))
    path = export_to_file(function, example, dynamic_shapes=shapes)
    config = {"compute_dtype": "bfloat16"}
    sizes = [(4, 9), (2, 255), (40, 500), (16, 256), (15, 256), (5, 500)]
    calls = [(torch.randn(1, 2, q, 16), torch.randn(1, 2, k, 16)) for q, k in sizes]
    assert calls_that_ran_passes(path, calls, config) == [2, 4]
    model = geartrain.load(path, config=config)
    whole = geartrain.load(path, config={**config, **WITHOUT_TEMPLATES})
    for call in calls:
        assert torch.equal(model(*call), whole(*call))


def test_a_pass_that_needs_fixed_sizes_runs_for_each_plan():
    path = export_to_file(Function(torch.sin), (torch.ones(3),), dynamic_shapes=(({0: LENGTH},),))
    calls = [(torch.ones(size),) for size in (4, 5, 4)]
    assert calls_that_ran_passes(path, calls, WITHOUT_TEMPLATES) == [0, 1]
    assert calls_that_ran_passes(path, calls) == []
