"""Models with gears: their rules, splitting, fallbacks and reports."""

import itertools

import geartrain
import numpy
import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import Function, assert_same, config_file, export_to_file, ir_file, report, run_command
from torch import nn
from torch.export import Dim

rand = torch.randn
BATCH = {"type": "BATCHSIZE", "gears": [2, 4]}
LENGTH = {"type": "SEQLEN", "gears": [8, 16]}
BOTH = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
IDENTITY = """symbol b in [0, 999] symbol s in [1, 999]
%x = input : f32[b, s] %y = input : f32[3] output(%x)"""


def load(path, *rules, **config):
    return geartrain.load(path, config={"shape_handling": list(rules), **config})


def dynamic(function, *args, axes=BOTH):
    return export_to_file(Function(function), args, dynamic_shapes=((axes,) * len(args),))


def gears_of(model):
    return {tuple(sorted(gear["sizes"].values())): gear["hits"] for gear in model.stats()["gears"]}


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([BATCH, BATCH], "already a rule of this type"),
        ([BATCH, LENGTH, LENGTH], r"shape_handling\[2\]"),
        ([{}], "'type' must be one of"),
        ([{"type": 1}], "'type' must be one of the strings"),
        ([{"type": "HEIGHT"}], "'type' must be one of the strings BATCHSIZE, SEQLEN, SYMBOL"),
        ([{**BATCH, "gear": [1]}], "unknown key 'gear'; did you mean 'gears'"),
        ([{**BATCH, "gears": 4}], "'gears' must be a list of integers"),
        ([{**BATCH, "gears": [1.5]}], "'gears' must be a list of integers"),
        ([{**BATCH, "indices": ["0"]}], "'indices' must be a list of integers"),
        ([{**BATCH, "dimensions": True}], "'dimensions' must be a list of integers"),
        ([{**BATCH, "min_size": "1"}], "'min_size' must be an integer"),
        ([{**BATCH, "value": "0"}], "'value' must be a number"),
        ([{**BATCH, "policy": 0}], "'policy' must be one of the strings TIMES, CUSTOM"),
        ([{"type": "SEQLEN", "min_size": 9, "max_size": 8}], "above 'max_size'"),
        ([{"type": "SEQLEN", "min_size": 0}], "at least 1"),
        ([{"type": "SEQLEN", "policy": "CUSTOM", "gears": []}], "CUSTOM needs 'gears'"),
        ([{**BATCH, "gears": list(range(1, 66))}], "limit of 64"),
        ([{**BATCH, "gears": [4, 2, 4]}], "gear 4 is listed twice"),
        ([{**BATCH, "gears": [0]}], "outside 1 to 8192"),
        ([{"type": "BATCHSIZE", "max_size": 8193}], "outside 1 to 8192"),
        ([{**LENGTH, "gears": [1310721]}], "outside 1 to 1310720"),
        ([{**LENGTH, "dimensions": -1}], "axis -1 is negative"),
        ([{**LENGTH, "indices": [-1]}], "index -1 is negative"),
        ([{**LENGTH, "indices": [0, 1, 0]}], "index 0 is listed twice"),
        ([{**LENGTH, "indices": [0], "dimensions": [1, 1]}], "2 dimensions for 1 indices"),
        ([{**BATCH, "dimensions": [0, 1]}], "one axis"),
        ([{**BATCH, "indices": [2]}], "beyond the model's 2 inputs"),
        ([{**LENGTH, "indices": [1]}], "beyond the rank of input 'input_1'"),
        ([{**BATCH, "indices": [1, 0]}], "batch sizes are unequal"),
        (
            [{**LENGTH, "indices": [1], "dimensions": 0}],
            "fixed at 3; export it with dynamic_shapes",
        ),
        ([{"type": "SYMBOL", "symbol": "z"}], "no symbol 'z'"),
        ([{"type": "SYMBOL"}], "either 'symbol'"),
        ([{"type": "SYMBOL", "symbol": "b"}, {**BATCH, "indices": [0]}], "already has gears"),
        ({"type": "BATCHSIZE"}, "must be a list"),
    ],
)
def test_a_wrong_rule_is_refused_at_load(rules, message):
    with pytest.raises(geartrain.Error, match=message):
        geartrain.load(ir_file(IDENTITY), config={"shape_handling": rules})


@pytest.mark.parametrize(
    ("config", "gears"),
    [
        (
            {"shape_handling": [{"type": "BATCHSIZE", "min_size": 3, "max_size": 100}]},
            [3, 4, 8, 16, 32, 64, 100],
        ),
        ({"shape_handling": [{"type": "BATCHSIZE", "min_size": 5, "max_size": 7}]}, [5, 7]),
        ({"shapeHandling": [{"type": "BATCHSIZE", "minSize": 7, "maxSize": 7}]}, [7]),
        ({"shape_handling": [{"type": "BATCHSIZE", "gears": [9, 1], "max_size": 2}]}, [1, 9]),
        ({"shape_handling": []}, [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 999]),
    ],
)
def test_gear_lists(config, gears):
    assert (
        report("inspect", ir_file(IDENTITY), "--gears", "--config", config_file(config))["axes"][0][
            "gears"
        ]
        == gears
    )


def test_an_empty_list_in_protobuf_text_is_the_default_rule():
    assert "gears" in geartrain.load(ir_file(IDENTITY), config="shape_handling: []").stats()
    assert "gears" not in geartrain.load(ir_file(IDENTITY), config="max_plans: 1").stats()


def test_hits_waste_and_an_empty_batch():
    model = load(ir_file(IDENTITY), BATCH, LENGTH)
    for rows in (0, 3, 9):
        x = rand(rows, 6)
        assert_same(model(x, rand(3)), x)
    small, large = model.stats()["gears"]
    assert (small["sizes"], small["hits"], large["sizes"], large["hits"]) == (
        {"b": 2, "s": 8},
        2,
        {"b": 4, "s": 8},
        3,
    )
    assert large["waste"] == pytest.approx(1 - 11 * 6 / (12 * 8))


# PyTorch cannot decompose GPT-2 with dynamic sizes.
@pytest.mark.parametrize(
    ("name", "decomposed"),
    [
        ("GPT2Model", False),
        *itertools.product(["BertModel", "LlamaModel", "T5EncoderModel"], [False, True]),
    ],
)
def test_transformers_are_padded_and_split(name, decomposed, tmp_path):
    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            kind = getattr(transformers, name)
            sizes = dict(vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
            self.model = kind(kind.config_class(**sizes, intermediate_size=24, use_cache=False))

        def forward(self, ids, mask):
            return self.model(input_ids=ids, attention_mask=mask)[0]

    def inputs(rows, length):
        lengths = torch.randint(1, length + 1, (rows, 1))
        return torch.randint(50, (rows, length)), (torch.arange(length) < lengths).long()

    module = Encoder().eval()
    program = torch.export.export(module, inputs(3, 5), dynamic_shapes=(BOTH, BOTH))
    torch.export.save(
        program.run_decompositions() if decomposed else program, tmp_path / "model.pt2"
    )
    rules = BATCH, {**LENGTH, "value": 10**6}
    model = load(tmp_path / "model.pt2", *rules, strict_gears=True, compile_gears_ahead=True)
    for size in [(1, 1), (3, 7), (4, 16), (11, 9)]:
        args = inputs(*size)
        assert_same(model(*args), module(*args), 1e-3)
    assert model.stats()["plans_compiled"] == 4


def test_images_of_any_height_and_width():
    layers = (
        nn.Conv2d(3, 4, 3, 2, 1),
        nn.GroupNorm(2, 4),
        nn.MaxPool2d(3, 2, 1),
        nn.AvgPool2d(3, 1, 1, count_include_pad=False),
    )
    module = nn.Sequential(
        *layers, nn.ConvTranspose2d(4, 2, 3, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    ).eval()
    path = export_to_file(
        module,
        (rand(2, 3, 20, 24),),
        dynamic_shapes=({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},),
    )
    sides = [
        {"type": "SYMBOL", "indices": [0], "dimensions": axis, "gears": [32]} for axis in (2, 3)
    ]
    model = load(path, BATCH, *sides, strict_gears=True)
    for shape in [(1, 3, 17, 32), (7, 3, 30, 19)]:
        x = rand(shape)
        assert_same(model(x), module(x))


def test_a_square_mask_is_padded_twice_and_a_table_is_left_whole():
    def function(x, mask, table):
        return (x @ x.mT + mask).softmax(-1) @ x + table.sum(0)

    length = Dim("length")
    shapes = {0: Dim("batch"), 1: length}, {0: length, 1: length}, {0: Dim("entries")}
    path = export_to_file(
        Function(function), (rand(3, 5, 2), rand(5, 5), rand(7, 2)), dynamic_shapes=(shapes,)
    )
    model = load(path, BATCH, LENGTH)
    args = rand(9, 6, 2), rand(6, 6), rand(11, 2)
    assert_same(model(*args), function(*args))
    assert (gears_of(model), model.stats()["exact_calls"]) == ({(2, 8): 1, (4, 8): 2}, 0)


def test_indices_are_checked_against_the_true_size_and_never_in_the_padding():
    path = dynamic(
        lambda x, i: x[torch.arange(x.shape[0])[:, None], i], rand(3, 5), torch.zeros(3, 6).long()
    )
    model = load(path, {**BATCH, "value": 99}, {**LENGTH, "value": 99})
    x = rand(3, 5)
    assert_same(model(x, torch.tensor([[4, -5]] * 3)), x[:, [4, 0]])
    for index in (5, -6):
        with pytest.raises(geartrain.Error, match="out of range"):
            model(x, torch.tensor([[0, index]] * 3))


def test_sizes_that_the_model_refuses_are_not_hidden_by_their_gear():
    model = load(
        ir_file(
            "symbol s in [1, 99] symbol t in [1, 99] %x = input : f32[1, s] "
            "%y = input : f32[1, t] %z = add(%x, %y) output(%z)"
        ),
        LENGTH,
    )
    with pytest.raises(geartrain.Error, match="do not broadcast"):
        model(rand(1, 5), rand(1, 6))
    x, y = rand(1, 5), rand(1, 1)
    assert_same(model(x, y), x + y)


def test_changed_inputs_and_state_get_the_real_rows_only():
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x):
            self.total += x.add_(1).sum()
            return self.total.clone()

    path = export_to_file(Summing(), (rand(5, 3).T,), dynamic_shapes=(BOTH,))
    model = load(path, BATCH, LENGTH)
    model.reset()
    whole = torch.zeros(9, 7)
    first = model(whole[:3, :5])
    assert (model(whole[3:, 5:]) - first, whole.sum(), whole[:3, :5].sum()) == (12, 27, 15)


def test_a_split_call_that_fails_changes_nothing():
    def function(x, index):
        x.mul_(2)
        return F.embedding(index, torch.ones(4, 1))

    path = dynamic(function, rand(3, 5), torch.zeros(3, 5).long())
    model = load(path, {**BATCH, "indices": [0, 1]}, LENGTH, strict_gears=True)
    x, index = torch.ones(9, 3), torch.zeros(9, 3).long()
    model(x, index)
    index[8, 2] = 4
    with pytest.raises(geartrain.Error, match="out of range"):
        model(x, index)
    assert x.unique().tolist() == [2]


def test_a_fallback_is_exact_logged_once_and_can_be_an_error(capfd):
    def function(x):
        return x - x.mean(0)

    path = dynamic(function, rand(3, 5))
    model = load(path, BATCH, LENGTH)
    for shape in [(5, 3), (6, 3), (2, 17)]:
        x = rand(shape)
        assert_same(model(x), function(x))
    log = capfd.readouterr().err
    assert (
        log.count("reduce (node mean"),
        log.count("above its top gear"),
        model.stats()["exact_calls"],
    ) == (1, 2, 3)
    with pytest.raises(
        geartrain.Error, match=r"strict_gears .* reduce \(node mean.* mixes the rows"
    ):
        load(path, BATCH, LENGTH, strict_gears=True)(rand(5, 3))


def test_an_axis_that_cannot_be_padded_leaves_the_others_their_gears():
    path = ir_file(
        "symbol b in [1, 9] symbol s in [1, 9] %x = input : f32[b, s, s] "
        '%y = matrix_exp(%x) @{name = "expm"} output(%y)'
    )
    model = load(path, BATCH, LENGTH)
    x = rand(3, 5, 5)
    assert_same(model(x), torch.matrix_exp(x))
    assert (gears_of(model), model.stats()["exact_calls"]) == ({(4,): 1}, 1)
    config = config_file({"shape_handling": [BATCH, LENGTH]})
    shown = run_command("inspect", path, "--gears", "--config", config).stdout
    assert "padded, with the exact answer" in shown
    assert "compiled for each size: matrix_exp (node expm) mixes" in shown
    with pytest.raises(geartrain.Error, match="strict_gears: the size s cannot be padded"):
        load(path, BATCH, LENGTH, strict_gears=True)


@pytest.mark.parametrize("name", ["gears", "rows"])
def test_without_a_pass_nothing_is_taken_on_trust(name):
    forged = 'metadata "gears.verdict.b" = "exact" metadata "rows.output_axes" = "0" '
    path = ir_file(
        forged + "symbol b in [1, 99] %x = input : f32[b] %y = softmax(%x) {axis = 0} output(%y)"
    )
    model = load(path, BATCH, disabled_passes=[name])
    for rows in (3, 7):
        x = rand(rows)
        assert_same(model(x), x.softmax(0))


def test_compiling_ahead_reports_progress_and_shares_weights():
    path = export_to_file(nn.Linear(256, 256), (rand(3, 5, 256),), dynamic_shapes=(BOTH,))
    steps = []
    config = {"shape_handling": [BATCH, LENGTH], "compile_gears_ahead": True, "max_plans": 1}
    model = geartrain.load(path, config=config, progress=lambda *step: steps.append(step))
    assert steps == [(done, 4) for done in range(5)]
    for shape in [(1, 1), (4, 16), (2, 9), (50, 3)]:
        model(rand(*shape, 256))
    assert model.stats()["plans_compiled"] == 4
    assert model.memory()["weights_bytes"] < 1.1 * 4 * 256 * 257


@pytest.mark.parametrize("batch", [1, 4])
def test_a_fixed_batch_serves_any_other(batch):
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(9, 8)
            self.start = nn.Parameter(rand(1, 1, 8))
            self.convolve = nn.Conv1d(8, 8, 3, padding=1)

        def forward(self, ids, mask):
            x = torch.cat([self.start.expand(ids.shape[0], -1, -1), self.embed(ids)], 1)
            heads = self.convolve(x.mT).mT.unflatten(-1, (2, 4)).transpose(1, 2)
            y = F.scaled_dot_product_attention(heads, heads, heads, mask[:, None, None, :])
            return y.mean(2).flatten(1), x[:, 0]

    def inputs(rows):
        return torch.randint(9, (rows, 5)), rand(rows, 6)

    module = Classifier()
    model = load(export_to_file(module, inputs(batch)), {"type": "BATCHSIZE", "value": 99})
    for rows in (1, 3, 4, 9):
        args = inputs(rows)
        assert_same(model(*args), module(*args))
    assert model.stats()["plans_compiled"] == 1


def overwrite_first(x):
    y = x.clone()
    y[0] = 1
    return y


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(0),
        lambda x: x - x[0],
        lambda x: x[:4] * 2,
        lambda x: x.cumsum(0),
        lambda x: x.flip(0),
        lambda x: x @ x.T,
        lambda x: (x[None] - x[:, None]).sum(-1),
        lambda x: x + torch.arange(x.shape[0])[:, None],
        lambda x: x + (torch.arange(x.shape[0]) * 2.0).reshape(-1, 1),
        lambda x: (x + 1, torch.zeros(x.shape[0])),
        overwrite_first,
    ],
)
def test_a_fixed_batch_whose_rows_may_depend_on_each_other_serves_no_other(function, batch):
    x = rand(batch, 3)
    model = load(export_to_file(Function(function), (x,)), BATCH)
    assert_same(model(x), function(x))
    with pytest.raises(geartrain.Error, match=f"takes {batch} and no other number, because"):
        model(rand(6, 3))


def test_suggested_gears_have_the_least_waste():
    def waste(gears, histogram):
        return sum(
            count * (min(g for g in gears if g >= size) - size) for size, count in histogram.items()
        )

    random = numpy.random.default_rng(0)
    for _ in range(50):
        histogram = {int(size): int(random.integers(1, 50)) for size in random.integers(1, 99, 9)}
        *others, top = sorted(histogram)
        count = int(random.integers(1, 5))
        least = min(
            waste([*rest, top], histogram) for rest in itertools.combinations(others, count - 1)
        )
        assert waste(geartrain.suggest_gears(histogram, count), histogram) == least
    assert geartrain.suggest_gears([5, 3, 5], 64) == [3, 5]
    with pytest.raises(geartrain.Error, match="empty"):
        geartrain.suggest_gears({}, 2)
