"""`quantize` keeps a model small and close, and the kernels compute what its codes say."""

import geartrain
import pytest
import ranks
import torch
import transformers
from helpers import assert_same, config_file, export_to_file, report
from torch import nn

INT4, INT8 = ({"quantize": {"weights": weights}} for weights in ("int4", "int8"))
ALL_INT8 = {"quantize": {"weights": "int8", "activations": "int8"}}


class Logits(nn.Module):
    def __init__(self):
        super().__init__()
        config = transformers.LlamaConfig(
            vocab_size=200,
            hidden_size=128,
            intermediate_size=192,
            num_hidden_layers=2,
            num_attention_heads=4,
            tie_word_embeddings=True,
        )
        self.model = transformers.LlamaForCausalLM(config)

    def forward(self, ids):
        return self.model(ids, use_cache=False).logits


@pytest.fixture(scope="module")
def llama():
    torch.manual_seed(0)
    module, ids = Logits().eval().requires_grad_(False), torch.randint(200, (1, 40))
    length = ({1: torch.export.Dim("length", min=1, max=64)},)
    return export_to_file(module, (ids,), dynamic_shapes=length), module, ids


def distance(got, want):
    return float((got.double() - want.double()).norm() / want.double().norm())


@pytest.mark.parametrize(("config", "share", "error"), [(INT8, 0.3, 0.02), (INT4, 0.2, 0.2)])
def test_a_language_model_stays_small_and_close(llama, config, share, error):
    path, module, ids = llama
    model = geartrain.load(path, config=config)
    reference = geartrain.load(path, device="reference", config=config)
    for length in (1, 7, 40):
        # The reference rounds only the weights, and the CPU the inputs of products too.
        stored = reference(ids[:, :length])
        assert 0 < distance(stored, module(ids[:, :length])) < error
        assert distance(model(ids[:, :length]), stored) < 0.02
    whole = sum(weight.nbytes for weight in module.parameters())
    assert model.memory()["weights_bytes"] < share * whole
    assert report("check", path, "--config", config_file(config))["fallback"] == []


def test_gears_change_no_result(llama):
    path, _, ids = llama
    gears = {"shape_handling": [{"type": "SEQLEN", "gears": [8, 32]}], "strict_gears": True}
    plain, geared = (geartrain.load(path, config=INT4 | more) for more in ({}, gears))
    for length in (5, 19):
        assert_same(geared(ids[:, :length]), plain(ids[:, :length]))


def test_each_rank_quantizes_its_own_piece(llama):
    def serve(rank, path, config, ids):
        model = geartrain.load(path, config={**config, "enable_mpi": True, "tp_size": 2})
        return model(ids), model.memory()["weights_bytes"]

    path, _, ids = llama
    whole = geartrain.load(path, config=INT4)
    for got, held in ranks.on_ranks(2, serve, path, INT4, ids.numpy()):
        assert_same(torch.from_numpy(got), whole(ids))
        assert held < 0.8 * whole.memory()["weights_bytes"]


class Identity(nn.Module):
    """Gives its weight, as the product sees it."""

    def __init__(self, weight, by_columns=False):
        super().__init__()
        self.weight = nn.Parameter(weight.T.contiguous() if by_columns else weight, False)
        self.by_columns = by_columns

    def forward(self, eye):
        return (eye @ self.weight if self.by_columns else nn.functional.linear(eye, self.weight)).T


def as_stored(weight, config, **options):
    eye = torch.eye(weight.shape[1], dtype=weight.dtype)
    path = export_to_file(Identity(weight, **options), (eye,))
    return geartrain.load(path, device="reference", config=config)(eye)


def largest_half_chunk_norms(rows):
    """In steps. A row has one scale, which is the least gap between its weights."""
    gaps = rows.sort().values.diff()
    steps = (rows / gaps.where(gaps > 0, torch.inf).amin(1, keepdim=True)).round()
    return steps.view(len(rows), -1, 8, 2, 2).square().sum((2, 4)).sqrt().amax((1, 2))


def test_int8_rows_come_close_to_the_norm_that_kernels_like_and_never_pass_it():
    torch.manual_seed(0)
    norms = largest_half_chunk_norms(as_stored(torch.randn(200, 256), ALL_INT8))
    assert norms.max() <= 220 and norms.median() > 217


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv2d(40, 24, 3, stride=2, padding=1), (2, 40, 9, 9)),
        (lambda: nn.Conv1d(64, 32, 3, dilation=2), (2, 64, 11)),
        (lambda: nn.Linear(75, 60), (3, 75)),
    ],
)
def test_int8_activations_take_convolutions_and_any_depth(make, shape):
    torch.manual_seed(0)
    module, x = make().requires_grad_(False), torch.randn(shape)
    path = export_to_file(module, (x,))
    steps = report("memory", path, "--config", config_file(ALL_INT8))["plans"][0]["steps"]
    assert sum(step["op"].startswith("quantized_") for step in steps) == 1
    model = geartrain.load(path, config=ALL_INT8)
    assert 1e-3 < distance(model(x), module(x)) < 0.02
    assert model.memory()["weights_bytes"] < 0.6 * module.weight.nbytes


@pytest.mark.parametrize("by_columns", [False, True])
def test_the_search_loses_less_than_scaling_by_the_largest_weight(by_columns):
    torch.manual_seed(0)
    weight = torch.randn(70, 64)
    groups = weight.view(-1, 32)
    scales = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
    plain = ((groups / scales).round().clamp(-8, 7) * scales).view_as(weight)
    searched = as_stored(weight, INT4, by_columns=by_columns)
    assert distance(searched, weight) < 0.97 * distance(plain, weight)


@pytest.mark.parametrize(("config", "error"), [(INT8, 0.01), (INT4, 0.12)])
def test_each_row_keeps_its_precision_whatever_its_size(config, error):
    torch.manual_seed(0)
    weight = torch.randn(70, 64) * torch.logspace(-30, 30, 70)[:, None]
    weight[3] = 0
    stored = as_stored(weight, config)
    assert (stored[3] == 0).all()
    assert all(distance(stored[row], weight[row]) < error for row in range(70) if row != 3)


class Pair(nn.Module):
    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.first, self.second = (nn.Linear(64, 64, dtype=dtype) for _ in range(2))
        self.norm = nn.BatchNorm1d(64, dtype=dtype).eval()

    def forward(self, x):
        return self.first(x).relu(), self.norm(self.second(x)) + x


@pytest.mark.parametrize(
    ("keys", "exact"),
    [({"skip": ["first"]}, 0), ({"skip": ["second.weight"]}, 1), ({"modules": ["sec*"]}, 0)],
)
def test_globs_choose_the_layers(keys, exact):
    torch.manual_seed(0)
    module, x = Pair().requires_grad_(False), torch.randn(3, 64)
    config = {"quantize": {"weights": "int4", **keys}}
    got = geartrain.load(export_to_file(module, (x,)), config=config)(x)
    errors = [distance(*pair) for pair in zip(got, module(x), strict=True)]
    assert errors[exact] < 1e-5 and 1e-3 < errors[1 - exact] < 0.15


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_model_in_a_half_type(dtype):
    torch.manual_seed(0)
    module, x = Pair(dtype).requires_grad_(False), torch.randn(3, 64, dtype=dtype)
    path = export_to_file(module, (x,))
    for got, want in zip(geartrain.load(path, config=INT8)(x), module(x), strict=True):
        assert got.dtype == dtype and distance(got, want) < 0.02
    steps = report("memory", path, "--config", config_file(INT8))["plans"][0]["steps"]
    assert sum(step["op"] == "quantized_matmul" for step in steps) == 2
