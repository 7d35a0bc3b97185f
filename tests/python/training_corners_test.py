"""Gradients at zeros, ties and limits, where a formula's own is not that of its operator."""

import pytest
import torch
import torch.nn.functional as F
from gradient_cases import Case, faults, weight
from torch import linalg

aten = torch.ops.aten
INF, NAN = float("inf"), float("nan")
LINE = weight([-INF, -100, -3, -1, -0.5, 0, 0.25, 0.5, 0.75, 1, 3, 100, 1e12, INF])
# Each pair of these meets when they broadcast.
ROWS = weight([[-1.0], [0], [1], [2]]).expand(4, 4)
COLUMNS = weight([-1.0, 0, 1, 2]).expand(4, 4)
TIES = weight([[0, 0, 0, 0], [2, -2, 2, 1], [1, 0, 1, 0], [0.1, 0.1, 0.1, 0.1], [2, -2, 2, 1]])
MASKED = weight([[-INF, -INF, 1, 1], [0, -INF, 2, -INF]])
BINS, SIGNS = torch.tensor([0, 0, 0, 2, 2]), torch.tensor([1.0, -1, -1, 1])
ORDERS = [0, 0.5, 1, 1.5, 2, 3, INF]
SINGULAR = weight(
    [
        [[0, 1, 2], [0, 3, 5], [0, 1, 1]],
        [[1, 2, 3], [2, 4, 6], [1, 0, 1]],
        [[0, 1, 0], [0, 0, 1], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [0, 0, 0]],
    ]
)
DIAGONAL = weight([[3, 0, 0], [0, 2, 0], [0, 0, 1], [0, 0, 0]])


def elementwise():
    names = "asinh acosh atanh sinh cosh asin acos atan sinc logit frac exp2 nan_to_num log2"
    yield from (Case(getattr(torch, name), LINE) for name in names.split())
    names = "elu celu selu softplus mish logsigmoid softshrink hardshrink hardtanh relu6 softsign"
    yield from (Case(getattr(F, name), LINE) for name in names.split())
    yield Case(torch.logit, LINE, 0.25)
    yield Case(torch.special.log_ndtr, LINE[[2, 5, 9, -1]])
    yield Case(torch.hypot, LINE, weight([2]))
    yield Case(F.prelu, LINE[1:], weight([0.25]))
    names = "xlogy hypot atan2 logaddexp logaddexp2 copysign fmax fmin remainder fmod pow ldexp"
    yield from (Case(getattr(torch, name), ROWS, COLUMNS) for name in names.split())
    yield Case(torch.special.xlog1py, ROWS, COLUMNS)
    yield Case(torch.logaddexp, MASKED, MASKED.flip(0))
    yield Case(torch.fmax, weight([NAN, NAN, 1]), weight([NAN, 1, NAN]))
    yield from (Case(torch.div, ROWS, COLUMNS, rounding_mode=how) for how in ("floor", "trunc"))


def limits():
    x = weight([-2, -1, 0, 1, 2, 3])[:, None, None].expand(6, 4, 4)
    yield Case(torch.clamp, x, ROWS, COLUMNS)
    yield from (Case(function, ROWS, COLUMNS) for function in (torch.clamp_min, torch.clamp_max))
    yield from (Case(torch.clamp, LINE, *ends) for ends in [(0, 1), (1, 1), (1, 0), (None, 0)])
    yield Case(torch.rnn_relu_cell, TIES, TIES[:, :2], weight(torch.ones(2, 4)), ROWS[:2, :2])
    image = weight(torch.arange(15.0).square().view(1, 1, 3, 5))
    grid = torch.cartesian_prod(*[torch.tensor([-3, -1, -0.5, 0, 1, 1.5])] * 2)[None, None]
    for mode in ("bilinear", "nearest", "bicubic"):
        for padding in ("zeros", "border", "reflection"):
            yield Case(F.grid_sample, image, weight(grid), mode, padding, True)
    far = weight([[0.5, INF, 0], [0.25, 0, 0]]).view(1, 1, 1, 2, 3)
    yield Case(F.grid_sample, image[None], far, align_corners=True)


def losses():
    sure = weight([0, 1, 1e-20, 0.5])
    yield from (Case(F.binary_cross_entropy, sure, torch.full((4,), t)) for t in (0.0, 0.5, 1.0))
    yield Case(F.binary_cross_entropy_with_logits, ROWS, COLUMNS, pos_weight=torch.full((4,), 3.0))
    yield Case(F.margin_ranking_loss, ROWS, COLUMNS, SIGNS.expand(4, 4), 1.0)
    yield Case(F.hinge_embedding_loss, ROWS, SIGNS.expand(4, 4))
    yield Case(F.cosine_embedding_loss, ROWS, weight(SIGNS.expand(4, 4)), -torch.ones(4))
    yield Case(F.triplet_margin_loss, ROWS, COLUMNS, COLUMNS + 1, 2.0, 1, 0.0, swap=True)
    yield Case(F.multi_margin_loss, TIES, BINS)
    yield Case(F.multilabel_margin_loss, TIES, torch.tensor([[3, 0, -1, 1]] * 5))
    yield Case(F.smooth_l1_loss, ROWS, COLUMNS)
    yield Case(F.huber_loss, ROWS, COLUMNS)
    for function in (F.smooth_l1_loss, F.huber_loss):
        yield Case(function, LINE, torch.zeros(14), reduction="none")
    yield Case(F.kl_div, ROWS, COLUMNS.abs(), reduction="sum")
    yield Case(F.cross_entropy, MASKED, torch.tensor([2, 0]))


def distances():
    for order in ORDERS:
        yield Case(torch.cdist, TIES, TIES, order)
        yield Case(F.pdist, TIES, order)
    for order in [*ORDERS, -1, -INF]:
        yield Case(linalg.vector_norm, TIES, order, 1)
    yield Case(torch.cdist, TIES[:3], TIES[:3], compute_mode="use_mm_for_euclid_dist")
    yield from (Case(F.cosine_similarity, TIES, TIES.flip(0), eps=eps) for eps in (1e-8, 1.0))
    yield Case(F.normalize, TIES, eps=0.2)
    yield Case(torch.renorm, TIES, 1, 0, 2.0)


def reductions():
    for function in (torch.std, torch.var, torch.std_mean, torch.var_mean):
        yield Case(function, TIES, 1)
    yield Case(torch.std, weight(torch.full((7, 3), 0.1)), 0)
    for scale in (1e-25, 1e20):
        yield Case(torch.std, TIES * scale, 1)
    for function in (torch.median, torch.nanmedian, torch.max, torch.aminmax, torch.prod):
        yield Case(function, TIES)
        yield Case(function, TIES, dim=1)
    yield from (Case(f, weight([1, NAN, 1, NAN])) for f in (torch.median, torch.nanmedian))
    for function in (torch.cummax, torch.cumprod, torch.sort, torch.logcumsumexp, torch.logsumexp):
        yield Case(function, TIES, 1)
    yield Case(torch.cumprod, weight([2, 0, 3, INF]), 0)
    yield Case(torch.prod, weight([[2, 0, INF], [1, 2, 0]]), 1)
    yield Case(torch.logsumexp, MASKED, 1)
    yield Case(torch.logcumsumexp, MASKED, 1)
    yield Case(torch.quantile, TIES, weight([0, 0.4, 1]), 1)
    yield Case(F.adaptive_max_pool1d, TIES, 3)
    yield Case(lambda x: F.adaptive_max_pool1d(x, 3).exp(), MASKED)
    yield Case(aten.native_group_norm, TIES[1:], None, None, 4, 4, 1, 1, 0.1)


def scatters():
    old = weight([[2, 0, 2, 7], [5, 5, 5, 5], [9, 9, 9, 9]])
    for how in ("amax", "amin", "prod", "mean"):
        for include_self in (True, False):
            x, index = old + (0 if include_self else 0.25), BINS[:, None].expand(5, 4)
            yield Case(torch.scatter_reduce, x, 0, index, TIES, how, include_self=include_self)
            yield Case(torch.index_reduce, x, 0, BINS, TIES, how, include_self=include_self)
    zeros = weight(torch.zeros(3))
    yield Case(torch.scatter_reduce, zeros, 0, BINS, weight([0] * 5), "amax", include_self=False)
    bags = torch.tensor([1, 4, 2, 0, 0, 3, 2]), TIES, torch.tensor([0, 3, 3, 5])
    yield from (Case(F.embedding_bag, *bags, mode="max", padding_idx=i) for i in (None, 3))
    for how in ("max", "min", "prod"):
        yield Case(torch.segment_reduce, TIES, how, lengths=torch.tensor([3, 2]), initial=2)


def matrices():
    for x in (DIAGONAL, DIAGONAL.T):
        yield Case(linalg.svdvals, x)
        yield from (Case(linalg.matrix_norm, x, order) for order in ("nuc", "fro", 2, 1, -INF))
    yield from (Case(linalg.pinv, x) for x in (DIAGONAL, weight(torch.eye(3)), TIES, TIES.T))
    yield Case(linalg.pinv, weight([[1, 2, 0], [2, 1, 0], [0, 0, -3]]), hermitian=True)


def without_slope():
    yield Case(lambda x, y: (x.fill_(2), y.zero_()), TIES, TIES)
    yield Case(lambda x, y: x.copy_(y), TIES, TIES)
    yield Case(torch.addmm, ROWS, ROWS, COLUMNS, beta=0)
    yield Case(linalg.matrix_power, ROWS, 0)
    yield Case(lambda x, y: (torch.normal(x, 0.0), y.clone().bernoulli_(1.0)), TIES, TIES)
    yield Case(lambda x, y: x.detach() * y + torch.zeros_like(x), TIES, TIES)
    yield Case(lambda x, y: torch.cat([x, y])[:5], TIES, TIES)
    yield Case(lambda x, y: torch.where(torch.tensor(True), x, y), TIES, TIES)
    yield Case(lambda x, y: torch.where(torch.tensor(True), x.sum(), y.sum()), TIES, TIES)


def branches():
    sides = (lambda w, x: w * x.log()), (lambda w, x: w * x)
    for x in ([2.0, -1.0, 0.0], [2.0, 1.0, 3.0]):
        yield Case(
            lambda w, x: torch.cond((x > 0).all(), *sides, (w, x)), weight([1, 2, 3]), weight(x)
        )


@pytest.mark.parametrize(
    "family",
    [
        elementwise,
        limits,
        losses,
        distances,
        reductions,
        scatters,
        matrices,
        without_slope,
        branches,
    ],
)
def test_corners_follow_autograd(family):
    assert faults(list(family()), {"eager"}) == []


def test_where_autograd_disagrees_with_differences_they_count():
    lower = weight([[2, 0], [1, 3]])
    cases = [
        Case(
            torch.scatter_reduce,
            weight([1]),
            0,
            BINS[:2],
            weight([1, 0]),
            "amax",
            include_self=False,
        ),
        Case(torch.index_put, weight([1, 2, 3]), [BINS], weight([1, 2, 3, 4, 5])),
        Case(torch.cholesky_solve, weight([[1], [2]]), lower),
        Case(torch.cholesky_inverse, lower),
        Case(linalg.det, SINGULAR),
        Case(linalg.matrix_norm, SINGULAR, "nuc"),
        Case(lambda x: aten.smooth_l1_loss(x, torch.ones(2), 2, 0.0), weight([1, 2])),
        Case(linalg.pinv, weight([[3, 1], [1, 2], [0, 1]]), rtol=0.5),
    ]
    assert faults(cases, {"slope"}) == []
    assert len(faults(cases, {"eager"})) == len(cases)
