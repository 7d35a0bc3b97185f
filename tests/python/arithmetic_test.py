"""Rewrites and fast algorithms change only rounding, and long sums are as good as eager's."""

import functools

import geartrain
import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, export_to_file, report
from torch import nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class WithWeights(nn.Module):
    """Calls function(*inputs, *weights)."""

    def __init__(self, function, *weights):
        super().__init__()
        self.function, self.weights = function, nn.ParameterList(weights)

    def forward(self, *inputs):
        return self.function(*inputs, *self.weights)


def both(function, inputs, *weights):
    """Our result and eager's."""
    module = WithWeights(function, *weights).requires_grad_(False)
    path = export_to_file(module, inputs)
    model = geartrain.load(path, threads=2, config={"poison_memory": True})
    return model(*inputs), module(*inputs)


def uses_winograd(function, x, *weights):
    found = report(
        "bench", export_to_file(WithWeights(function, *weights), (x,)), "--runs", 1, "--threads", 1
    )
    return "winograd_conv" in [step["kernel"] for step in found["steps"]]


def convolve(x, w):
    # Pooling makes the image channels-last, which Winograd's method needs.
    return F.conv2d(F.max_pool2d(x, 2), w, padding=1)


def image():
    return torch.randn(1, 32, 64, 64)


def learned():
    return torch.randn(32, 32, 3, 3) / 17


def test_convolution_counts_exactly():
    mask = (image() > 1).float()
    mask[:, :, 12:40, 10:40] = 0
    with_counter = learned()
    with_counter[7] = 1
    for weight, channels in [
        (torch.ones(32, 32, 3, 3), slice(None)),
        (torch.randint(-100, 100, (32, 32, 3, 3)) / 8, slice(None)),
        (with_counter, 7),
    ]:
        ours, eager = both(convolve, (mask,), weight)
        assert torch.equal(ours[:, channels], eager[:, channels])


def test_filters_that_average_pick_or_hide_are_applied_directly():
    causal = learned()
    causal[:, :, 2] = 0
    infinite = learned()
    infinite[30, 20, 1, 1] = torch.inf
    picking = torch.eye(32)[:, :, None, None] * learned()
    for weight in (torch.rand(32, 32, 3, 3), picking, causal, infinite):
        assert not uses_winograd(convolve, image(), weight)
    assert uses_winograd(convolve, image(), learned().bfloat16().float())


@pytest.mark.parametrize("isa", ["avx512", "avx2", "baseline"])
def test_winograd_keeps_zeros_and_faint_regions(isa, monkeypatch):
    monkeypatch.setenv("GEARTRAIN_CPU_ISA", isa)
    x, weight = image(), torch.randn(35, 32, 3, 3)
    x[:, :, 10:38, 14:44] = 0
    ours, eager = both(lambda x, w: F.leaky_relu(convolve(x, w)), (x,), weight)
    assert torch.equal(ours == 0, eager == 0)
    assert_same(ours, eager, 1e-3)
    x = image()
    x[..., :30] *= 1e4
    ours, eager = both(convolve, (x,), weight)
    assert_same(ours[..., 16:], eager[..., 16:])


@pytest.mark.parametrize("taps", [(3, 3), (5, 5), (1, 7)])
@pytest.mark.parametrize("outlier", [1e9, torch.inf])
def test_a_pruned_weight_takes_nothing_from_an_outlier(taps, outlier):
    weight = torch.randn(64, 64, *taps) / 20 * (torch.rand(64, 64, *taps) > 0.3)
    x = torch.randn(1, 64, 64, 64)
    assert uses_winograd(convolve, x, weight)
    x[0, 3, 30, 30] = outlier
    ours, eager = both(convolve, (x,), weight)
    torch.testing.assert_close(ours, eager, rtol=1e-3, atol=1e-3, equal_nan=True)


@pytest.mark.parametrize(
    ("use", "fast"),
    [
        (lambda y: y == F.max_pool2d(y, 3, 1, 1), False),
        (lambda y: torch.where(y > 0, y, 1.0), False),
        (lambda y: (y.relu() * 4).flatten().floor(), False),
        (lambda y: y.int(), False),
        (lambda y: y.softmax(1).argmax(1), False),
        (lambda y: y.abs().sqrt(), False),
        (lambda y: 1 / y, False),
        (lambda y: F.elu(F.leaky_relu(y)) / 3, True),
        (lambda y: F.group_norm(y, 4), True),
        (lambda y: y.relu().mean((2, 3)).argmax(1), True),
    ],
)
def test_winograd_stays_away_from_jumps_and_poles(use, fast):
    assert uses_winograd(lambda x, w: use(convolve(x, w)), image(), learned()) == fast


@pytest.mark.parametrize(
    ("of_input", "of_weight", "scale"),
    [(1e-20, 1e10, 1e30), (1e-30, 1e36, 1e3), (1e30, 1e-20, 1e-25), (1e30, 1e-37, 1e-6)],
)
def test_a_scale_is_not_folded_out_of_range(of_input, of_weight, scale):
    x, weight = (torch.rand(2, 8) + 1) * of_input, (torch.rand(8, 4) + 1) * of_weight
    torch.testing.assert_close(*both(lambda x, w: x @ w * scale, (x,), weight), rtol=1e-6, atol=0)


def test_scaled_counts_and_zeros_stay_exact():
    x, weight = torch.randint(2, (64, 50)).float(), torch.randint(-3, 4, (50, 16)).float()
    assert torch.equal(*both(lambda x, w: x @ w * 0.1, (x,), weight))
    assert torch.equal(*both(lambda x, w: 1 / (x @ w * -2), (x * 0,), torch.rand(50, 16)))


@pytest.mark.parametrize("shift", [1.5 * 2**23, 1.5 * 2**15])
def test_adding_and_removing_a_large_number_rounds(shift):
    def function(x, w, depthwise):
        products = x @ w, F.linear(x, w, w[0]), F.conv1d(x, depthwise, groups=16).transpose(1, 2)
        return [y + shift + -shift for y in products] + [x @ w.T + shift - shift]

    # Sums of these are exact, so that no order of addition falls on the other side of a tie.
    x, *weights = (torch.randint(-99, 99, s) / 64 for s in [(2, 16, 16), (16, 16), (16, 1, 5)])
    for ours, eager in zip(*both(function, (x,), *weights), strict=True):
        assert torch.equal(ours, eager)


def test_a_mean_of_ones_is_one():
    inputs = tuple(torch.ones(count, 20) for count in (41, 47, 55, 61, 82))
    ours, _ = both(lambda *xs: torch.stack([x.mean(0) for x in xs]), inputs)
    assert (ours == 1).all()


@pytest.mark.parametrize(("size", "scale"), [(1e20, 1e-40), (1e-24, 1e48)])
def test_attention_with_an_extreme_scale(size, scale):
    q, k, v = torch.randn(3, 2, 5, 8).unbind()
    attend = functools.partial(F.scaled_dot_product_attention, scale=scale)
    assert_same(*both(attend, (q * size, k * size, v.clone())))


@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_hidden_key_gives_nan_or_no_difference(poison):
    q, k, v = (torch.randn(1, 2, 60, 8) for _ in range(3))
    for hidden in (20, 59):
        mask = (torch.arange(60) != hidden).expand(60, 60).contiguous()
        clean = F.scaled_dot_product_attention(q, k, v, mask)
        bad_k, bad_v = k.clone(), v.clone()
        bad_k[0, 0, hidden], bad_v[0, 1, hidden] = poison, poison
        ours, eager = both(F.scaled_dot_product_attention, (q, bad_k, bad_v, mask))
        assert eager[ours.isnan()].isnan().all()
        assert_same(torch.where(ours.isnan(), clean, ours), clean)


@pytest.mark.parametrize("size", [1e-18, 1e16])
def test_norms_at_extreme_scales(size):
    def norms(x):
        return F.layer_norm(x, (3000,), eps=0), F.rms_norm(x, (3000,), eps=0)

    assert_same(*both(norms, (torch.randn(4, 3000) * size,)))


def test_layer_norm_of_a_row_that_starts_with_an_outlier():
    x = torch.randn(4, 5000)
    x[:, 0] = 1e6
    ours, eager = both(lambda x: F.layer_norm(x, (5000,)), (x,))
    torch.testing.assert_close(ours, eager, rtol=3e-6, atol=0)


@pytest.mark.parametrize("length", [500, 70_000])
def test_equal_numbers_have_no_variance(length):
    x = torch.full((2, 6, length), 1234.567)
    ours, _ = both(lambda x: F.group_norm(x, 2) + F.layer_norm(x, (length,)), (x,))
    assert not ours.any()


def test_small_terms_of_a_gradient_outlast_a_large_one():
    # The gradient of cross-entropy over a vocabulary is one term near -1 and many tiny ones.
    def loss(labels, hidden, table):
        return F.cross_entropy(hidden @ table.T, labels)

    module = WithWeights(loss, torch.randn(30, 16) / 50, torch.randn(50_000, 16) / 10 + 1)
    labels = torch.randint(100, (30,))
    _, gradients = geartrain.Trainer(export_to_file(module, (labels,))).gradients(labels)
    module.double()(labels).backward()
    exact = module.weights[0].grad
    assert (gradients["weights.0"] - exact).norm() < 1e-5 * exact.norm()


LONG_SUMS = {
    "dot": (lambda x: x @ x, [(1_000_000,)]),
    "few rows": (torch.matmul, [(3, 200_000), (200_000, 19)]),
    "many rows": (lambda a, b: (a.T @ b + b[0]).relu(), [(40_000, 50), (40_000, 35)]),
    "batched": (torch.matmul, [(2, 30, 20_000), (2, 20_000, 70)]),
    "long filter": (F.conv1d, [(1, 1, 50_010), (1, 1, 50_000)]),
    "grouped": (lambda x, w: F.conv2d(x, w, groups=2), [(1, 4000, 4, 4), (6, 2000, 3, 3)]),
    "scattered axes": (lambda x: x.sum((0, 2)), [(500, 2, 500, 3)]),
    "pooling": (lambda x: F.avg_pool2d(x, 300), [(1, 3, 300, 600)]),
    "cumsum": (lambda x: x.cumsum(0), [(500_000,)]),
    "attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q * 0, k, v),
        [(1, 1, 2, 4), (1, 1, 100_000, 4), (1, 1, 100_000, 4)],
    ),
}


@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_are_as_accurate_as_eager(name):
    function, shapes = LONG_SUMS[name]
    # Equal terms all round the same way. Unequal ones show a term in the wrong place.
    for spread in (0, 0.1):
        inputs = tuple(0.1 + spread * torch.rand(shape) for shape in shapes)
        exact = function(*(x.double() for x in inputs))
        ours, eager = (float((y / exact - 1).abs().max()) for y in both(function, inputs))
        assert ours <= max(2 * eager, 4e-6)
