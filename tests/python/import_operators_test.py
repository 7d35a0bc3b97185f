"""Each family of operators matches eager PyTorch. A test exports many calls as one program."""

import geartrain
import torch
import torch.nn.functional as F
from helpers import Function, assert_same, export_to_file
from import_checks import INF, NAN, awkward, check, each, rand, seed  # noqa: F401
from torch import nn


def test_functions_of_one_number():
    names = """abs neg sign square exp expm1 exp2 log log1p log2 log10 sqrt rsqrt reciprocal sin cos
        tan asin acos atan sinh cosh tanh asinh acosh atanh erf sigmoid floor ceil trunc round
        deg2rad rad2deg logit nan_to_num isnan isinf isposinf isneginf isfinite logical_not"""

    def function(x, n):
        rest = [x.frac(), x.round(decimals=1), x.logit(0.1), x.nan_to_num(1, 2, 3)]
        return each(names, x) + each(names, n) + rest + [x**0.5, x**-0.5, x**2, x**3, 2**x, n**2]

    check(function, awkward(), torch.arange(-3, 4))


def test_functions_of_two_numbers():
    names = """add sub rsub mul div floor_divide remainder fmod maximum minimum fmax fmin atan2
        xlogy eq ne lt le gt ge isclose logical_and logical_or logical_xor"""

    def function(x, y, m, n):
        modes = [
            torch.div(a, b, rounding_mode=mode)
            for a, b in ((x, y), (m, n))
            for mode in ("floor", "trunc")
        ]
        bits = [m & n, m | n, m ^ n, ~m, m << 2, m >> 1, (m > 0) & (n > 0), (m > 0) + (n > 0)]
        scaled = [x.add(y, alpha=2.5), m.sub(n, alpha=-3), torch.rsub(m, n, alpha=4), 1 - x]
        return each(names, x, y) + each(names, m, n) + modes + bits + scaled + [x.logaddexp(y)]

    integers = torch.tensor([13, -13, 0, 12, -(2**40) - 1])[:, None], torch.tensor([4, -4, 1])
    check(function, awkward()[:, None], awkward(), *integers)


def test_selection_and_blending():
    def function(x, y, z):
        return [
            *(x.clamp(-0.5, 0.5), x.clamp(min=y), x.clamp(y, z), x.clamp_max(0), x.clamp_min(0)),
            *(torch.where(x > 0, y, z), torch.where(x > 0, 1, 2.5), x.masked_fill(y > 0, -INF)),
            *(x.lerp(y, 0.3), x.lerp(y, z), x.addcmul(y, z, value=2), x.addcdiv(y, z, value=3)),
            *(torch.max(x, y), x.long().masked_fill(y > 0, -(2**63))),
        ]

    check(function, rand(3, 4), rand(4), rand(3, 1))


def test_type_promotion():
    dtypes = [torch.bool, torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16]
    vectors = [torch.tensor([1, 100, 7]).to(dtype) for dtype in [*dtypes, torch.float32]]

    def function(wide, small, *xs):
        pairs = [a * b for i, a in enumerate(xs) for b in xs[i:]]
        return pairs + [[x * 0.25, x * 3, x * wide, x + small, x / 4, x > 1.5] for x in xs]

    check(function, torch.tensor(1.5).double(), torch.tensor(2, dtype=torch.int16), *vectors)


def test_activations():
    names = """relu relu6 hardtanh gelu silu hardswish hardsigmoid leaky_relu elu celu selu softplus
        mish logsigmoid hardshrink softshrink softsign tanhshrink glu"""

    def function(x, slopes):
        return [
            *each(names, x, source=F),
            *(F.gelu(x, approximate="tanh"), F.hardtanh(x, -2, 3), F.leaky_relu(x, 0.3)),
            *(F.elu(x, 0.5), F.celu(x, 2), F.softplus(x, 2, 1), F.threshold(x, 0.5, 7)),
            *(F.prelu(x, slopes), F.prelu(x, slopes[:1]), F.dropout(x, 0.5, training=False)),
            *(x.softmax(1), x.log_softmax(-1), x.softmax(0, torch.float64), x[0, 0, 0].softmax(0)),
        ]

    check(function, 4 * rand(2, 3, 8), rand(3))


def test_reductions():
    names = "sum nansum mean prod max min argmax argmin any all var std count_nonzero"

    def function(x, n):
        along = [
            getattr(torch, name)(x, dim=1, keepdim=keep)
            for name in [*names.split()[:-1], "amax", "aminmax", "logsumexp", "std_mean"]
            for keep in (False, True)
        ]
        return [
            *each(names, x),
            *each("sum mean max argmax any cumsum", x[0, 0, 0], 0),
            *each("sum prod max any", n),
            *along,
            *(x.sum((2, 0)), x.var((0, 1), correction=0), x.sum(dtype=torch.float64)),
            *(torch.linalg.vector_norm(x, order, 2) for order in (0, 1, 2, 3, INF, -INF)),
            *(x.norm(), F.normalize(x), x[:, :0].sum(1), x[:, :0].any(1), x[:, :0].all(1)),
        ]

    check(function, rand(2, 3, 4), torch.tensor([[200, 100, 3]], dtype=torch.uint8))


def test_scans_and_sorts():
    def function(x, ties):
        return [
            *each("cumsum cumprod cummax cummin sort argsort", x, 1),
            *each("cummax cummin argmax max", ties, 0),
            *(x.sort(0, descending=True), ties.sort(stable=True, descending=True), x.topk(2)),
            *(x.topk(3, 0, largest=False), x.diff(n=2), x.diff(dim=0, prepend=x, append=x[:1])),
            (x > 0).cumsum(1),
        ]

    check(function, rand(4, 5), torch.tensor([1, 3, 3, 1, NAN, 0, NAN]))


def test_views():
    def function(x):
        return [
            *(x.view(-1, 4), x.reshape(4, -1), x.flatten(1), x.ravel(), x.unflatten(2, (2, -1))),
            *(x.permute(2, 0, 1), x.transpose(0, -1), x.mT, x[0].t(), x[0].T, x.movedim(0, -1)),
            *(x[None].squeeze(), x[:, :1].squeeze((0, 1)), x[:, :1].expand(5, -1, 3, -1)),
            *(x[-1], x[:, 1:], x[..., ::3], x[:, -9:9], x[:, 2:1], x.narrow(2, -3, 2)),
            *(x.split(2, 1), x.split([1, 3], 2), x.chunk(3, 2), x.unbind(1), x.tensor_split(3, 2)),
            *(x.diagonal(1, 1, 2), x.diagonal(-1, 2, 0), x.unfold(2, 2, 1), x.unfold(1, 2, 2)),
            *(x.as_strided((2, 2), (5, 1), 3), x[1].as_strided((3,), (2,))),
            *torch.meshgrid(x[0, 0], x[0, :, 0], indexing="xy"),
            *torch.broadcast_tensors(x, x[0, 0]),
        ]

    check(function, rand(2, 3, 4))


def test_movement_and_padding():
    def function(x, n):
        modes = ("constant", "reflect", "replicate", "circular")
        return [
            *(torch.cat((x, n), 1), torch.cat((torch.zeros(0), x), -2), torch.stack((x, x), -1)),
            *(torch.hstack((x, x)), torch.vstack((x[0, 0, 0], x[0, 0, 1]))),
            *(x.repeat(2, 1, 2, 1, 3), x.tile((2,)), x.repeat_interleave(2, 1), x.flip(3, 1)),
            *(x.roll(5), x.roll((1, -2), (1, 3)), x.tril(-1), x.triu(2)),
            *(F.pad(x, (1, 2, 3, 0), mode) for mode in modes),
            *(F.pad(x, (-1, 2, 1, -2), value=3), F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2)),
            *(F.channel_shuffle(x, 2), F.unfold(x, (2, 3), (2, 1), 1, (1, 2))),
        ]

    check(function, rand(2, 4, 4, 6), torch.ones(2, 1, 4, 6, dtype=torch.int32))


def test_creation_and_conversion():
    def function(x):
        return [
            *(torch.zeros(2), torch.ones(2, 1, dtype=torch.int8), torch.full((2,), 7)),
            *(torch.ones_like(x), x.new_full((3,), 2.5), x.new_zeros(()), torch.tensor([1, 2])),
            *(torch.arange(4), torch.arange(9, 0, -4), torch.arange(0, 1, 0.3), torch.eye(2, 3)),
            *(torch.linspace(-1, 2, 5), F.one_hot(x.argmax(1), 4), x.clone().fill_(2)),
            *(torch.arange(2.5), torch.arange(1, 4.0), torch.arange(0, 6, 2, dtype=torch.float32)),
            *(x.long(), x.bool(), x.half(), x.type_as(x.double()), x.t().contiguous()),
        ]

    check(function, 3 * rand(2, 3))


def test_indexing():
    def function(x, i, places):
        j = i.abs()
        modes = ("sum", "prod", "mean", "amax", "amin")
        return [
            *(x[i], x[:, i], x[i, :, i], x[:, i[:, None], i], x[i.int()], x.take(i)),
            *(x.index_put((i,), x[:2]), x.index_put((j * 0, j * 0), x[0, 0], accumulate=True)),
            *(x.index_put((x > 0,), x[0, 0, 0]), x.index_select(1, j), F.embedding(places, x[0])),
            *(x.index_copy(2, j, x[..., :2]), x.index_add(0, j, x[:2], alpha=2)),
            *(x.index_fill(1, i, 9), x.gather(1, places), x.take_along_dim(j[None, None], 2)),
            *(x.scatter(0, j[:, None, None], 5), x.scatter_add(1, places, x)),
            *(
                x.scatter_reduce(1, places, x * 2, mode, include_self=include)
                for mode in modes
                for include in (False, True)
            ),
            *(x.slice_scatter(x[:, :2], 1, 1, 4, 2), x.select_scatter(x[1], 0, -1)),
        ]

    check(function, rand(3, 4, 5), torch.tensor([-1, 0]), torch.randint(4, (2, 6, 3))[:, :4])


def test_products():
    def function(a, b, v):
        m = b[0]
        return [
            *(a @ b, a @ m, a @ v, v @ b, v @ v, a.bmm(b), a[0].mv(v), v.outer(v)),
            *(F.linear(a, m.t(), m[0]), F.linear(v, a[0]), F.linear(a, v)),
            *(m[0].addmm(a[0], m, alpha=0.3, beta=-2), (m[0] * NAN).baddbmm(a, b, beta=0)),
            *(
                torch.einsum(equation, a, b)
                for equation in ("bij,bjk->kbi", "...ij,...jk", "abc,dce->")
            ),
            *(torch.einsum("bii->bi", b[..., :4]), torch.einsum("bij,j,bjk->ik", a, v, b[:1])),
            *(torch.tensordot(a, b, ([0, 2], [0, 1])), F.cosine_similarity(a, a[:1] + 1, 2)),
            F.bilinear(a[0], a[0] @ m, b, v[:2]),
        ]

    check(function, rand(2, 3, 4), rand(2, 4, 5), rand(4))


def test_convolutions():
    line, image, volume = rand(2, 4, 9), rand(2, 4, 7, 8), rand(1, 4, 4, 5, 6)
    layers = [
        (nn.Conv1d(4, 6, 3, 2, 1, 2), line),
        (nn.Conv2d(4, 6, (2, 3), (2, 1), (0, 2), groups=2), image),
        (nn.Conv2d(4, 4, 4, padding="same", groups=4, bias=False), image[0]),
        (nn.Conv3d(4, 2, 2, padding=1), volume),
        (nn.ConvTranspose1d(4, 3, 2, 3, 3), line),
        (nn.ConvTranspose2d(4, 6, (3, 2), 2, 1, (1, 0), groups=2, dilation=(1, 2)), image),
        (nn.ConvTranspose3d(4, 2, 2, 2), volume),
    ]
    module = Function(lambda *xs: [layer(x) for layer, x in zip(module.layers, xs, strict=True)])
    module.layers = nn.ModuleList(layer for layer, _ in layers)
    args = tuple(x.clone() for _, x in layers)
    assert_same(geartrain.load(export_to_file(module, args))(*args), module(*args))


def test_pooling():
    def function(x, ties):
        return [
            *(F.max_pool1d(x[0], 3, 2, 1), F.max_pool2d(x, 2, 2, 1, ceil_mode=True)),
            *(F.max_pool2d(x, (2, 3), 1, 1, 2, return_indices=True), F.max_pool3d(x, 2)),
            *(F.max_pool1d(ties, 3, 1, 1, return_indices=True), F.avg_pool1d(x[0], 2)),
            *(
                F.avg_pool2d(x, 3, 2, 1, ceil, padding)
                for ceil in (False, True)
                for padding in (False, True)
            ),
            *(F.avg_pool3d(x, 2, divisor_override=3), F.adaptive_avg_pool1d(x[0], 11)),
            *(F.adaptive_avg_pool2d(x, size) for size in (1, (3, 4), (None, 1))),
            *(F.adaptive_avg_pool3d(x, 2), F.adaptive_max_pool2d(x, (2, 3), return_indices=True)),
        ]

    check(function, rand(2, 3, 5, 8) - 3, torch.tensor([[[-INF, -INF, 2, 2, NAN, NAN, 0]]]))


def test_interpolation():
    def function(x):
        resize = F.interpolate
        return [
            *(
                resize(x, mode=mode, **size)
                for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
                for size in ({"size": (3, 9)}, {"scale_factor": 1.7}, {"scale_factor": 2})
            ),
            *(resize(x, (7, 1), mode=mode, align_corners=True) for mode in ("bilinear", "bicubic")),
            *(resize(x[0], 7, mode="linear"), resize(x[None], (3, 4, 5), mode="trilinear")),
        ]

    check(function, rand(1, 2, 5, 4))


def test_normalization():
    def function(x, w, b):
        return [
            *(
                F.layer_norm(x, (4,), w, b),
                F.layer_norm(x, (3, 4), eps=0.1),
                F.rms_norm(x, (4,), w),
            ),
            *(F.batch_norm(x, b, w.abs(), w, b), F.batch_norm(x, None, None, w, b, training=True)),
            *(
                F.group_norm(x, 2, w, b),
                F.instance_norm(x),
                torch._weight_norm(x, x[:, :1, :1, :1]),
            ),
            torch.native_layer_norm(x, (3, 4), None, None, 1e-3),
        ]

    check(function, rand(2, 4, 3, 4), rand(4), rand(4))


def test_attention():
    def function(q, k, v, keep):
        attend, two = F.scaled_dot_product_attention, q[:, :2]
        bias = torch.zeros(3, 5).masked_fill(~keep, -INF)
        return [
            *(attend(two, k, v, keep), attend(two, k, v, bias), attend(two, k, v, scale=0.9)),
            *(attend(q, k, v, is_causal=True, enable_gqa=True), attend(q[0, 0], k[0, 0], v[0, 0])),
            *(attend(two, k[:1], v[:1], keep.expand(2, 2, 3, 5)), attend(two[None], k, v, keep)),
        ]

    keep = torch.tensor([[1, 1, 0, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 1, 1]]).bool()
    check(function, rand(2, 6, 3, 8), rand(2, 2, 5, 8), rand(2, 2, 5, 4), keep)


def test_losses():
    def function(x, y, classes, w):
        def losses(**how):
            return [
                *(
                    loss(x, y, **how)
                    for loss in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)
                ),
                F.binary_cross_entropy(x.sigmoid(), y, w, **how),
                F.binary_cross_entropy_with_logits(x, y, pos_weight=w, **how),
                F.nll_loss(x, classes, w, **how),
                F.cross_entropy(x, classes, w, label_smoothing=0.2, **how),
                F.cross_entropy(x, y, w, label_smoothing=0.2, **how),
            ]

        return [
            *(losses(reduction=r) for r in ("none", "mean", "sum")),
            F.kl_div(x, y, reduction="sum"),
        ]

    check(function, rand(4, 3), torch.rand(4, 3), torch.tensor([2, -100, 0, 1]), torch.rand(3))
