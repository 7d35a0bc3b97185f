"""torch.compile(backend="geartrain") beside eager PyTorch."""

import copy
import warnings

import geartrain
import pytest
import small_models
import torch
import torch.nn.functional as F
from helpers import assert_same
from torch import nn
from training import language_model, tokens

rand = torch.randn
HEAVY = {"mm", "addmm", "bmm", "convolution", "convolution_backward"}


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def nothing_is_left_to_pytorch():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "geartrain")
        yield


@pytest.fixture
def some_is_left_to_pytorch(nothing_is_left_to_pytorch):
    warnings.filterwarnings("ignore", "geartrain leaves")


@pytest.fixture
def loaded(monkeypatch):
    """The models that the back end has loaded."""
    from geartrain._torch import segment

    models = []

    def load(*args, **kwargs):
        models.append(geartrain.load(*args, **kwargs))
        return models[-1]

    monkeypatch.setattr(segment, "load", load)
    return models


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="geartrain", dynamic=dynamic, options=options or None)


def mlp():
    return nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 4))


def heavy_operators(work):
    with torch.profiler.profile() as profile:
        work()
    return HEAVY & {event.name.removeprefix("aten::") for event in profile.events()}


@pytest.mark.parametrize("name", ["resnet", "bert", "llama"])
def test_published_architectures_run_and_train(name):
    module, args = small_models.build(name)
    twin = copy.deepcopy(module)
    fast = compiled(twin)
    assert_same(fast(*args), module(*args))
    assert heavy_operators(lambda: fast(*args)) == set()
    weights = rand(module(*args).shape)
    for each in (module, fast):
        (each.requires_grad_()(*args) * weights).sum().backward()
    assert_same([w.grad for w in twin.parameters()], [w.grad for w in module.parameters()], 1e-3)


def test_trains_with_the_users_optimizer_over_changing_sizes():
    module = nn.Sequential(
        nn.Conv2d(2, 6, 3, stride=2, groups=2, bias=False),
        nn.BatchNorm2d(6),
        nn.AvgPool2d(2),
        nn.ConvTranspose2d(6, 3, 2),
    )
    twin = copy.deepcopy(module)
    batches, fast = [rand(rows, 2, 10, 11) for rows in (4, 4, 6, 3)], compiled(twin)
    for each in (module, fast):
        optimizer = torch.optim.SGD(each.parameters(), lr=0.1, momentum=0.9)
        for x in batches:
            optimizer.zero_grad()
            each(x).square().mean().backward()
            optimizer.step()
    assert_same(twin.state_dict(), module.state_dict())
    assert heavy_operators(lambda: fast(x).sum().backward()) == set()


@pytest.mark.parametrize("freezing", [False, True])
@torch.no_grad()
def test_sees_changed_weights(freezing):
    module, x = mlp(), rand(3, 8)
    fast = compiled(module, freezing=freezing)
    changes = [
        lambda: None,
        lambda: module[0].weight.mul_(2),
        lambda: module.load_state_dict(mlp().state_dict()),
        lambda: setattr(module[3].weight, "data", rand(4, 32)),
        lambda: setattr(module[0], "weight", nn.Parameter(rand(32, 8))),
        lambda: module[0].weight.data.add_(rand(8)),
    ]
    for change in changes:
        change()
        assert_same(fast(x), module(x))


@torch.no_grad()
def test_dynamic_sizes_share_one_model(loaded):
    module = mlp()
    fast = compiled(lambda x: module(x).flatten() / x.shape[0], dynamic=True)
    for shape in [(3, 5, 8), (4, 2, 8), (9, 7, 8)]:
        x = rand(shape)
        assert_same(fast(x), module(x).flatten() / shape[0])
    assert len(loaded) == 1


def test_graph_breaks_numbers_and_changed_inputs():
    def function(x, count, scale):
        x.add_(1)
        y = x.repeat(count, 1) * scale
        if y.sum() > 0:
            return y.T, x.sin()
        return y[1:], x[0]

    fast = compiled(function)
    for count, scale in [(2, 0.5), (3, -1.5), (4, 2.5), (5, -3.5)]:
        x = torch.rand(3, 4)
        mine = x.clone()
        got, want = fast(mine, count, scale), function(x, count, scale)
        assert_same((got, mine), (want, x))
        assert [t.stride() for t in got] == [t.stride() for t in want]


@torch.library.custom_op("elsewhere::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


twice.register_fake(torch.empty_like)


def test_what_we_lack_runs_in_pytorch_with_one_warning():
    def function(x):
        y = twice(F.dropout(x @ x, 0.5)) @ x
        return torch.linalg.matrix_exp(y / 99) @ torch.fft.fft(x).abs()

    fast, x = compiled(function), rand(6, 6)
    with pytest.warns(UserWarning, match="geartrain leaves") as caught:
        for seed in range(3):
            torch.manual_seed(seed)
            got = fast(x)
            torch.manual_seed(seed)
            assert_same(got, function(x))
    (message,) = [str(w.message) for w in caught if "geartrain" in str(w.message)]
    assert "elsewhere.twice" in message and "fft" in message and "aten.mm" not in message


def test_dropout_cuts_no_graph_and_one_model_serves_all_lengths(loaded):
    module = language_model(dropout=0.3)
    twin = copy.deepcopy(module)
    module.compile(backend="geartrain", dynamic=True)
    for length in (7, 9, 12, 5):
        batch = tokens(length=length)
        for each in (module, twin):
            torch.manual_seed(length)
            each(*batch).backward()
    assert_same([w.grad for w in module.parameters()], [w.grad for w in twin.parameters()])
    assert len(loaded) == 2
    with torch.no_grad():
        losses = []
        for each in (module, twin):
            torch.manual_seed(0)  # Its attention drops weights even after eval().
            losses.append(each.eval()(*batch))
        assert_same(*losses)


def test_a_fault_in_the_data_is_an_error():
    fast, table = compiled(F.embedding), rand(5, 3)
    assert_same(fast(torch.tensor([1, 4]), table), table[[1, 4]])
    with pytest.raises(geartrain.Error, match="index 5 is out of range"):
        fast(torch.tensor([1, 5]), table)


RULES = [{"type": "BATCHSIZE", "gears": [4, 8]}]


@pytest.mark.parametrize(
    "options",
    [{"shape_handling": RULES}, {"enable_shape_handling": True, "shape_handling_configs": RULES}],
)
@torch.no_grad()
def test_gears_give_the_exact_answer_from_few_plans(options, loaded):
    module = nn.Sequential(mlp(), nn.Softmax(0))
    fast = compiled(module, **options)
    for rows in (3, 2, 4, 5, 7, 8):
        x = rand(rows, 8)
        assert_same(fast(x), module(x))
    (model,) = loaded
    assert model.stats()["plans_compiled"] == 2 and model.stats()["exact_calls"] == 0


@torch.no_grad()
def test_the_hooks_of_torch_npu():
    module, seen = mlp(), []

    def function(batch, scale):
        return {"y": module(batch["x"]) * scale}

    def to_calls(groups):
        seen.append([len(x) for (x,) in groups])
        return [({"x": x},) for (x,) in groups], [{"scale": 2}] * len(groups)

    hooks = {
        "trans_pre_fn": lambda batch, scale: [batch["x"]],
        "trans_post_fn": to_calls,
        "re_pre_fn": lambda results: [[result["y"]] for result in results],
        "re_post_fn": lambda joined: {"y": joined[0]},
    }
    fast = compiled(
        function,
        enable_shape_handling=True,
        shape_handling_configs=RULES,
        shape_handling_dict=hooks,
    )
    batch = {"x": rand(19, 8)}
    assert_same(fast(batch, scale=2), function(batch, 2))
    assert seen == [[8, 8, 4]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_plan": 3}, "did you mean 'max_plans'"),
        ({"shape_handling_configs": RULES}, "need enable_shape_handling"),
        ({"enable_shape_handling": True, "shape_handling_dict": {"pre": len}}, "no 'pre'"),
        ({"shape_handling": [{"type": "BATCH"}]}, "BATCH"),
        ({"optimizer": {"type": "sgd"}}, "geartrain.Trainer"),
        ({"device": "tpu"}, "tpu"),
    ],
)
def test_a_wrong_option_is_an_error(options, message):
    with pytest.raises(Exception, match=message):
        compiled(torch.sin, **options)(rand(3))


def cholesky(x):
    return torch.linalg.cholesky(x[:2].diag())


def check_of_a_size(x):
    picked = x[x > 0]
    torch._check(picked.shape[0] > 1)
    return picked.sum() if picked.shape[0] > 1 else x.sum()


def check_of_a_number(x):
    count = (x > 0).sum().item()
    torch._check(count >= 2)
    return x * 2


def check_of_a_tensor(x):
    torch._assert_async((x > 0).sum() > 1, "too few")
    return x * 2


@pytest.mark.usefixtures("some_is_left_to_pytorch")
@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    "function",
    [check_of_a_size, check_of_a_number, check_of_a_tensor, cholesky],
)
def test_run_time_checks_run(function, trains):
    fast = torch.compile(function, backend="geartrain", fullgraph=True)
    good, bad = (torch.tensor([1.0, x, -4.0], requires_grad=trains) for x in (2.0, -2.0))
    assert_same(fast(good), function(good))
    with pytest.raises((RuntimeError, geartrain.Error)):
        fast(bad)


@pytest.mark.parametrize("backward_under_autocast", [False, True])
def test_a_float32_region_has_a_float32_backward_pass(backward_under_autocast):
    def function(x, w):
        with torch.autocast("cpu", enabled=False):
            return x @ w

    x, w = torch.full((2, 3), 50.0), torch.ones(3, 2, requires_grad=True)
    with torch.autocast("cpu", torch.float16):
        y = compiled(function)(x, w)
    with torch.autocast("cpu", torch.float16, enabled=backward_under_autocast):
        (y.sum() * 1024).backward()
    assert_same(w.grad, torch.full((3, 2), 102400.0))


def add_then_multiply(a, b):
    return a.add_(10) * b


@pytest.mark.usefixtures("some_is_left_to_pytorch")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("first", range(3))
def test_changed_inputs_may_interleave_but_not_overlap(first, mode):
    apart = [
        lambda x: (x[:3].clone(), x[3:6].clone()),
        lambda x: (x[:6:2], x[1:6:2]),
        lambda x: (x[3:8:2], x[:6:2]),
    ]
    fast = compiled(add_then_multiply, dynamic=False)
    with mode():
        for split in apart[first:] + apart[:first]:
            mine, theirs = torch.arange(8.0), torch.arange(8.0)
            assert_same((fast(*split(mine)), mine), (add_then_multiply(*split(theirs)), theirs))
        for a, b in [(mine[:3], mine[1:4]), (mine[:6:2], mine[2::2])]:
            with pytest.raises(geartrain.Error, match="shares memory"):
                fast(a, b)
    assert_same(mine, theirs)


def step_of(**kind):
    def step(module):
        for weight in module.parameters():
            weight.grad = torch.ones_like(weight)
        torch.optim.Adam(module.parameters(), lr=0.5, **kind).step()

    return step


@torch.no_grad()
def test_freezing_sees_what_versions_miss(loaded):
    module = nn.Sequential(nn.Linear(2048, 4), nn.BatchNorm1d(4, momentum=0.5)).eval()
    x = rand(8, 2048)
    # Two graphs, of which the first to run must not hide a change from the second.
    functions = [module, lambda x: module(x).sin()]
    graphs = [compiled(function, freezing=True) for function in functions]
    changes = [
        lambda module: module.train()(x * 3 + 2),
        step_of(fused=True),
        step_of(foreach=True),
        lambda module: module[0].weight.data[1, 2].add_(1),
        lambda module: nn.utils.vector_to_parameters(rand(8204), module.parameters()),
    ]
    for change in [lambda module: None, *changes]:
        change(module)
        module.eval()
        for fast, function in zip(graphs, functions, strict=True):
            assert_same(fast(x), function(x))
    count = len(loaded)
    module[0].weight.data.add_(0)
    graphs[0](x)
    assert len(loaded) == count


def test_freezing_under_inference_mode():
    with torch.inference_mode():
        module, x = nn.Linear(8, 999, bias=False), rand(3, 8)
        fast = compiled(module, freezing=True)
        for _ in range(2):
            assert_same(fast(x), module(x))
            module.load_state_dict({"weight": rand(999, 8)})


@torch.no_grad()
def test_a_frozen_buffer_may_grow():
    module, x = nn.Module(), rand(3, 1)
    module.register_buffer("scale", torch.ones(1))
    fast = compiled(lambda x: x * module.scale, freezing=True)
    for size in (1, 5):
        module.scale.resize_(size).normal_()
        assert_same(fast(x), x * module.scale)


@torch.no_grad()
def test_what_the_graph_changes_is_not_frozen(loaded):
    module = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    twin = copy.deepcopy(module)
    fast = compiled(twin, freezing=True)
    for x in rand(3, 8, 4):
        assert_same(fast(x), module(x))
    assert_same(twin.state_dict(), module.state_dict())
    assert len(loaded) == 1


@torch.no_grad()
def test_memory_that_pytorch_does_not_own_is_not_frozen():
    module, x, array = nn.Linear(8, 999), rand(3, 8), rand(999, 8).numpy()
    module.weight.data = torch.from_numpy(array)
    fast = compiled(module, freezing=True)
    with pytest.warns(UserWarning, match="does not freeze"):
        fast(x)
    array += 1
    assert_same(fast(x), module(x))
