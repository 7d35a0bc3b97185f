"""The steps of a decoder's layer on the CPU, and its cache under compute_dtype."""

from collections import Counter
from functools import cache

import geartrain
import pytest
import torch
from helpers import assert_same, config_file, export_to_file, ir_file, report
from torch import nn

HEADS, GROUPS, SIZE, CAPACITY, WINDOW = 4, 2, 32, 1024, 24
WIDTH = HEADS * SIZE
CACHE_ELEMENTS = 2 * GROUPS * CAPACITY * SIZE
AUTO = {"compute_dtype": "auto"}
GEARS = {"shape_handling": [{"type": "BATCHSIZE", "gears": [1, 40]}], "strict_gears": True}


class Layer(nn.Module):
    """Its weights and inputs are so coarse that only rounding the cache changes a product."""

    def __init__(self, cache_dtype=torch.float32):
        super().__init__()
        torch.manual_seed(0)
        self.cache_dtype = cache_dtype
        self.attention = nn.ModuleList(nn.Linear(WIDTH, n * SIZE) for n in (HEADS, GROUPS, GROUPS))
        for weight in self.requires_grad_(False).parameters():
            weight.copy_(torch.randint_like(weight, -8, 9) / 32)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(1, GROUPS, CAPACITY, SIZE))
        for name in ("cos", "sin"):
            self.register_buffer(name, torch.randint(-4, 5, (CAPACITY, SIZE)) / 4)

    def forward(self, x, places):
        def rotated(heads):
            low, high = heads.chunk(2, -1)
            return heads * self.cos[places] + torch.cat((-high, low), -1) * self.sin[places]

        q, k, v = (f(x).view(1, x.shape[0], -1, SIZE).transpose(1, 2) for f in self.attention)
        self.keys.index_copy_(2, places, rotated(k).to(self.cache_dtype).float())
        self.values.index_copy_(2, places, v.to(self.cache_dtype).float())
        age = places[:, None] - torch.arange(CAPACITY)
        return self.attend(rotated(q), (age >= 0) & (age < WINDOW))

    def attend(self, q, shown):
        attention = nn.functional.scaled_dot_product_attention
        return attention(q, self.keys, self.values, shown, enable_gqa=True)


def turn(first, count):
    return torch.randint(-8, 9, (count, WIDTH)) / 8, torch.arange(first, first + count)


@cache
def exported(kind=Layer):
    tokens = {0: torch.export.Dim("tokens", min=1, max=64)}
    return export_to_file(kind(), turn(0, 2), dynamic_shapes=(tokens, tokens))


def assert_converses_like(model, module):
    for first, count in ((0, 37), (37, 1), (38, 1), (39, 1)):
        args = turn(first, count)
        assert_same(model(*args), module(*args))


def state_bytes(model):
    session = model.session()
    session(*turn(0, 1))
    return model.memory()["sessions_bytes"]


def test_the_cache_stays_float32_by_default():
    model = geartrain.load(exported(), device="cpu")
    assert_converses_like(model, Layer())
    assert state_bytes(model) == 4 * CACHE_ELEMENTS


@pytest.mark.parametrize("config", [AUTO, {"compute_dtype": "bfloat16"}, AUTO | GEARS])
@pytest.mark.parametrize("packed", [False, True])
def test_compute_dtype_keeps_the_cache_narrow(config, packed, tmp_path):
    if packed:
        geartrain.pack(exported(), tmp_path / "packed", config=config)
        model = geartrain.load(tmp_path / "packed", device="cpu")
    else:
        model = geartrain.load(exported(), device="cpu", config=config)
    assert_converses_like(model, Layer(torch.bfloat16))
    assert state_bytes(model) == 2 * CACHE_ELEMENTS


SCATTER = "scatter(%cache, %row, %at) {axis = 2}"
BFLOAT16 = {"compute_dtype": "bfloat16"}


def two_rows(write, more="", config=BFLOAT16, device="cpu"):
    """Writes a row into a cache that starts near ones, and attends to both rows alike."""
    text = """
        %row = input : f32[1, 1, 1, 1]
        %at = constant {data = [1]} : i64[1]
        %q = constant {data = [0]} : f32[1, 1, 1, 1]
        %cache = state {data = [1.001, 1], name = "cache"} : f32[1, 1, 2, 1]
        %last = slice(%cache) {starts = [0, 0, 1, 0], shape = [1, 1, 1, 1], steps = [1, 1, 1, 1]}
        %new = WRITE
        %keys = constant {data = [1, 2]} : f32[1, 1, 2, 1]
        %y = attention(%q, %keys, %new) {scale = 1.0}
        output(%y) update(%cache, %new)
    """
    path = ir_file(text.replace("WRITE", write) + more)
    return geartrain.load(path, device=device, config=config)


def is_narrow(model):
    session = model.session()
    session(torch.ones(1, 1, 1, 1))
    return {4: True, 8: False}[model.memory()["sessions_bytes"]]


@pytest.mark.parametrize("config", [AUTO, BFLOAT16])
@pytest.mark.parametrize(
    ("write", "second"),
    [
        (SCATTER, 2),
        ("update_slice(%cache, %row) {starts = [0, 0, 1, 0], steps = [1, 1, 1, 1]}", 2),
        ("concat(%last, %row) {axis = 2}", 3),
    ],
)
def test_the_start_and_each_written_row_are_rounded(write, second, config):
    model, row = two_rows(write, config=config), torch.full((1, 1, 1, 1), 3.001)
    assert is_narrow(model)
    assert [float(model(row)), float(model(row))] == [2, second]


@pytest.mark.parametrize(
    ("write", "more"),
    [
        ("add(%cache, %row)", ""),
        ('scatter(%cache, %row, %at) {axis = 2, kind = "sum"}', ""),
        ("concat(%row, %row) {axis = 2}", ""),
        (SCATTER, "output(%last)"),
        (SCATTER, "%z = attention(%new, %q, %q) {scale = 1.0} output(%z)"),
    ],
)
def test_state_that_is_computed_on_or_seen_stays_float32(write, more):
    assert not is_narrow(two_rows(write, more))


def test_auto_narrows_no_cache_that_it_would_have_to_widen():
    product = "%p = matmul(%new, %new) {transpose_a = 1} output(%p)"
    assert is_narrow(two_rows(SCATTER, product))
    assert is_narrow(two_rows(SCATTER, device="reference"))
    assert not is_narrow(two_rows(SCATTER, config=AUTO, device="reference"))


def steps_of(path, config):
    options = "--device", "cpu", "--config", config_file(config), "--runs", 1
    return report("bench", path, *options)["steps"]


@pytest.mark.parametrize(
    "config", [{}, AUTO, {"quantize": {"weights": "int8", "skip": ["cos", "sin"]}}]
)
def test_a_token_takes_one_product_and_copies_nothing(config):
    steps = steps_of(exported(), config)
    names = [step["kernel"] for step in steps]
    (product,) = (step for step in steps if step["kernel"].endswith("matmul"))
    assert product["module"] == "attention"
    assert names.count("scatter") == 2 and names[-1] == "few_queries_attention"
    # The queries, keys and values are rotated and rounded by the steps that take them.
    assert not [
        step for step in steps if "elementwise" == step["kernel"] and step["shape"][-1] == SIZE
    ]
    assert "copy" not in names


class Capped(Layer):
    """Writes attention out, and repeats each group's keys and values for its heads."""

    def attend(self, q, shown):
        k, v = (
            x[:, :, None].expand(-1, -1, HEADS // GROUPS, -1, -1).reshape(1, HEADS, -1, SIZE)
            for x in (self.keys, self.values)
        )
        return (q @ k.mT).tanh().masked_fill(~shown, -torch.inf).softmax(-1) @ v


@pytest.mark.parametrize("config", [{}, GEARS])
def test_attention_with_capped_scores_does_not_repeat_the_cache(config):
    path = exported(Capped)
    assert_converses_like(geartrain.load(path, device="cpu", config=config), Capped())
    repeated = 4 * HEADS * CAPACITY * SIZE
    assert all(step["bytes"] < repeated for step in steps_of(path, {}) if step["kernel"] == "copy")


class Pair(nn.Module):
    def __init__(self, join):
        super().__init__()
        self.join, self.a, self.b = join, nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.join(self.a(x), self.b(x))


@pytest.mark.parametrize(
    ("join", "rows", "products"),
    [
        (lambda a, b: torch.cat((b, a)), 1, 1),
        (lambda a, b: torch.cat((b, a)), 32, 2),
        (lambda a, b: a.sigmoid() * b, 1, 2),
    ],
)
def test_the_cpu_merges_only_few_rows_without_an_epilogue(join, rows, products):
    path = export_to_file(Pair(join), (torch.randn(rows, 8),))
    assert Counter(step["kernel"] for step in steps_of(path, {}))["matmul"] == products
