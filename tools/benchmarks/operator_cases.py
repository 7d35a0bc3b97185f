"""An expression for each operator, over inputs of about a million elements.

Aliases and internal forms are left to the operator that they share their code with. A view is
copied, since a result must be.
"""

from collections.abc import Callable

import torch

Maker = Callable[[torch.dtype], torch.Tensor]
SIDE = 1024


def signed(*shape: int) -> Maker:
    """Never zero."""

    def make(dtype: torch.dtype) -> torch.Tensor:
        x = torch.randn(shape, dtype=torch.float64)
        return (x if dtype.is_floating_point else x * 300 + x.sign()).to(dtype)

    return make


def fractions(*shape: int) -> Maker:
    """From 0.1 to 0.9, or as integers from 1 to 9."""
    return lambda dtype: (
        (torch.rand(shape) * 0.8 + 0.1) * (1 if dtype.is_floating_point else 10)
    ).to(dtype)


def indices(limit: int, *shape: int) -> Maker:
    return lambda _: torch.randint(limit, shape)


def definite(*batch: int, side: int) -> Maker:
    def make(dtype: torch.dtype) -> torch.Tensor:
        x = torch.randn(*batch, side, side, dtype=torch.float64)
        return (x @ x.mT / side + torch.eye(side)).to(dtype)

    return make


INPUTS: dict[str, Maker] = {
    **dict.fromkeys("xyz", signed(SIDE, SIDE)),
    **dict.fromkeys("pq", fractions(SIDE, SIDE)),
    **dict.fromkeys("uv", signed(SIDE)),
    "mask": lambda _: torch.rand(SIDE, SIDE) < 0.5,
    "places": indices(SIDE, SIDE, SIDE),
    "rows": indices(SIDE, SIDE),
    "shuffle": lambda _: torch.randperm(SIDE),
    "ascending": lambda dtype: signed(SIDE)(dtype).sort().values,
    "short": signed(65536, 16),
    "triples": signed(349525, 3),
    "table": signed(100000, 64),
    "ids": indices(100000, 16384),
    "offsets": lambda _: torch.arange(0, 16384, 16),
    "sound": signed(4, 64, 4096),
    "image": signed(4, 64, 64, 64),
    "volume": signed(2, 16, 32, 32, 32),
    "grid": lambda dtype: (torch.rand(4, 64, 64, 2) * 2 - 1).to(dtype),
    "theta": signed(128, 2, 3),
    "channel": fractions(64),
    "filter1": signed(64, 64, 7),
    "filter2": signed(64, 64, 3, 3),
    "filter3": signed(16, 16, 3, 3, 3),
    "depthwise": signed(64, 1, 3, 3),
    "heads": signed(4, 8, 512, 64),
    "batch": signed(64, 128, 128),
    "tiny": signed(16384, 8, 8),
    "points": signed(SIDE, 32),
    "matrix": definite(side=SIDE),
    "matrices": definite(1024, side=32),
    "gates": fractions(3 * SIDE, SIDE),
}


def each(template: str, names: str) -> dict[str, str]:
    return {name: template.format(name) for name in names.split()}


def variants(suffix: str, template: str, names: str) -> dict[str, str]:
    return {f"{name}:{suffix}": text for name, text in each(template, names).items()}


ELEMENTWISE = {
    **each(
        "torch.{}(x)",
        """abs angle asinh atan bitwise_not ceil cos cosh deg2rad erf erfc exp exp2 expm1 floor frac
        frexp i0 isfinite isinf isnan isneginf isposinf logical_not nan_to_num neg rad2deg
        reciprocal round sigmoid sign signbit sin sinc sinh square tan tanh trunc""",
    ),
    **each(
        "torch.{}(p)",
        "acos asin atanh digamma erfinv lgamma log log10 log1p log2 logit rsqrt sqrt",
    ),
    **each(
        "torch.{}(x, y)",
        """add atan2 bitwise_and bitwise_or bitwise_xor copysign div eq floor_divide fmax fmin fmod
        gcd ge gt heaviside hypot isclose lcm le logaddexp logaddexp2 logical_and logical_or
        logical_xor lt maximum minimum mul ne nextafter remainder sub""",
    ),
    **each(
        "torch.{}(p, q)",
        "bitwise_left_shift bitwise_right_shift float_power igamma igammac ldexp pow xlogy",
    ),
    **each("torch.{}(x, y, z)", "addcdiv addcmul lerp"),
    **each(
        "F.{}(x)",
        """celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish
        relu relu6 selu silu softplus softshrink""",
    ),
    **each(
        "torch.special.{}(p)",
        """airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 entr erfcx i0e i1 i1e log_ndtr
        modified_bessel_k0 modified_bessel_k1 ndtr ndtri scaled_modified_bessel_k0
        scaled_modified_bessel_k1 spherical_bessel_j0""",
    ),
    **each(
        "torch.special.{}(p, 5)",
        """chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v
        chebyshev_polynomial_w hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l
        legendre_polynomial_p shifted_chebyshev_polynomial_t xlog1py""",
    ),
    "acosh": "torch.acosh(p + 1)",
    "clamp": "x.clamp(-1, 1)",
    "masked_fill": "x.masked_fill(mask, 0)",
    "mvlgamma": "torch.mvlgamma(p + 1, 2)",
    "polygamma": "torch.polygamma(1, p)",
    "prelu": "F.prelu(image, channel)",
    "threshold": "F.threshold(x, 0, 2)",
    "to": "x.to(torch.int32)",
    "where": "torch.where(mask, x, y)",
    "zeta": "torch.special.zeta(p + 1, q)",
}

ALONG_AN_AXIS = """all amax amin any argmax argmin count_nonzero cummax cummin cumprod
cumsum log_softmax logcumsumexp logsumexp max mean median min mode nanmean nanmedian nansum prod
softmax sort std sum var var_mean"""
REDUCTIONS = {
    **each("torch.{}(x, 1)", ALONG_AN_AXIS),
    **variants("columns", "torch.{}(x, 0)", "amax argmax cumsum median softmax sort sum var"),
    **variants("short", "torch.{}(short, 1)", "amax argmax cumsum softmax sort sum var"),
    **variants("whole", "torch.{}(x)", "amax argmax median prod sum var"),
    "aminmax": "torch.aminmax(x, dim=1)",
    "argsort": "x.argsort(stable=True)",
    "bucketize": "torch.bucketize(x, ascending)",
    "cdist": "torch.cdist(points, points)",
    "cosine_similarity": "F.cosine_similarity(x, y)",
    "cumulative_trapezoid": "torch.cumulative_trapezoid(x)",
    "diff": "torch.diff(x)",
    "dist": "torch.dist(x, y)",
    "gradient": "torch.gradient(x)",
    "histc": "torch.histc(x, 100, -4, 4)",
    "isin": "torch.isin(x, u)",
    "kthvalue": "torch.kthvalue(x, 300)",
    "pairwise_distance": "F.pairwise_distance(x, y)",
    "pdist": "torch.pdist(points)",
    "quantile": "torch.quantile(x, 0.3, 1)",
    "renorm": "torch.renorm(x, 2, 0, 1)",
    "searchsorted": "torch.searchsorted(ascending, x)",
    "topk": "torch.topk(x, 10)",
    "trace": "torch.trace(x)",
    "trapezoid": "torch.trapezoid(x)",
    "vector_norm": "torch.linalg.vector_norm(x, dim=1)",
}

MOVEMENT = {
    **each("torch.{}([x, y])", "cat dstack hstack stack"),
    **each("torch.{}(x)", "clone fliplr flipud ones_like tril triu"),
    **variants("pad", "F.pad(image, (1, 1, 1, 1), '{}')", "circular constant reflect replicate"),
    "arange": "torch.arange(2**20, dtype=u.dtype) + u[0]",
    "block_diag": "torch.block_diag(x[:512, :512], y[:512, :512])",
    "cartesian_prod": "torch.cartesian_prod(u, v[:512])",
    "channel_shuffle": "F.channel_shuffle(image, 4)",
    "col2im": "F.fold(sound[:, :, :3969].contiguous(), 64, 2)",
    "diag_embed": "torch.diag_embed(u)",
    "diagonal_scatter": "torch.diagonal_scatter(x, u)",
    "embedding": "F.embedding(ids, table)",
    "embedding_bag": "F.embedding_bag(ids, table, offsets)",
    "expand": "u.expand(1024, -1).contiguous()",
    "fftshift": "torch.fft.fftshift(x)",
    "gather": "x.gather(1, places)",
    "im2col": "F.unfold(image[:1], 2)",
    "index": "x[places, places]",
    "index_add": "x.index_add(0, rows, y)",
    "index_copy": "x.index_copy(0, shuffle, y)",
    "index_fill": "x.index_fill(0, rows, 1)",
    "index_put": "x.index_put((rows,), y, accumulate=True)",
    "index_reduce": "x.index_reduce(0, rows, y, 'amax')",
    "index_select": "x.index_select(0, rows)",
    "index_select:columns": "x.index_select(1, rows)",
    "kron": "torch.kron(x[:32, :32].contiguous(), y[:32, :32].contiguous())",
    "masked_scatter": "x.masked_scatter(mask, y)",
    "one_hot": "F.one_hot(rows, 1024)",
    "permute": "image.permute(0, 2, 3, 1).contiguous()",
    "pixel_shuffle": "F.pixel_shuffle(image, 2)",
    "pixel_unshuffle": "F.pixel_unshuffle(image, 2)",
    "put": "x.put(places, y, accumulate=True)",
    "repeat": "u.repeat(32, 32)",
    "repeat_interleave": "x[:512].repeat_interleave(2, 1)",
    "roll": "x.roll(5, 1)",
    "rot90": "x.rot90().contiguous()",
    "scatter": "x.scatter(1, places, 1)",
    "scatter_add": "x.scatter_add(1, places, y)",
    "scatter_reduce": "x.scatter_reduce(1, places, y, 'amax')",
    "slice": "x[:, ::2].contiguous()",
    "slice_scatter": "x.slice_scatter(y[:, :512], 1, 0, 512)",
    "take": "x.take(places)",
    "take_along_dim": "x.take_along_dim(places, 0)",
    "transpose": "x.T.contiguous()",
    "unfold": "x.unfold(1, 4, 4).transpose(1, 2).contiguous()",
    "vander": "torch.vander(p[0].repeat(64), 16)",
}

LAYERS = {
    **each("F.{}(sound, 3, 2)", "avg_pool1d max_pool1d"),
    **each("F.{}(image, 3, 2, 1)", "avg_pool2d max_pool2d max_pool2d_with_indices"),
    **each("F.{}(volume, 2)", "avg_pool3d max_pool3d"),
    **each("F.{}(image, 7)", "adaptive_avg_pool2d adaptive_max_pool2d"),
    **variants(
        "resize",
        "F.interpolate(image[:1], scale_factor=2, mode='{}')",
        "bicubic bilinear nearest",
    ),
    **each("F.{}(sound, filter1, padding=3)", "conv1d conv_transpose1d"),
    **each("F.{}(image, filter2, padding=1)", "conv2d conv_transpose2d"),
    **each("F.{}(volume, filter3, padding=1)", "conv3d conv_transpose3d"),
    **each("F.{}(x, y)", "huber_loss l1_loss mse_loss smooth_l1_loss soft_margin_loss"),
    **each(
        "F.{}(p, q)",
        """binary_cross_entropy binary_cross_entropy_with_logits hinge_embedding_loss kl_div
        poisson_nll_loss""",
    ),
    **each("F.{}(x, rows)", "cross_entropy multi_margin_loss"),
    **each("F.{}(x, y, z)", "margin_ranking_loss triplet_margin_loss"),
    "affine_grid": "F.affine_grid(theta, [128, 1, 64, 64], False)",
    "antialias:resize": "F.interpolate(image, 24, mode='bilinear', antialias=True)",
    "attention": "F.scaled_dot_product_attention(heads, heads, heads)",
    "batch_norm": "F.batch_norm(image, channel, channel, channel, channel)",
    "conv2d:depthwise": "F.conv2d(image, depthwise, padding=1, groups=64)",
    "conv2d:dilated": "F.conv2d(image, filter2, padding=2, dilation=2)",
    "conv_transpose2d:strided": "F.conv_transpose2d(image[:1], filter2, stride=2)",
    "cosine_embedding_loss": "F.cosine_embedding_loss(x, y, u.sign())",
    "grid_sample": "F.grid_sample(image, grid, align_corners=False)",
    "group_norm": "F.group_norm(image, 8, channel, channel)",
    "gru_cell": "torch.gru_cell(x[:64], y[:64], gates, gates)",
    "instance_norm": "F.instance_norm(image)",
    "layer_norm": "F.layer_norm(x, [1024], u, v)",
    "layer_norm:short": "F.layer_norm(short, [16])",
    "linear:resize": "F.interpolate(sound[:2], scale_factor=2, mode='linear')",
    "rms_norm": "F.rms_norm(x, [1024], u)",
    "trilinear:resize": "F.interpolate(volume[:1, :4], scale_factor=2, mode='trilinear')",
    "weight_norm": "torch._weight_norm(x, u[:, None])",
}

ALGEBRA = {
    **each("torch.linalg.{}(matrix)", "cholesky eigvalsh inv lu_factor qr slogdet svdvals"),
    **variants("batch", "torch.linalg.{}(matrices)", "cholesky eigvalsh inv qr slogdet svdvals"),
    "addmm": "torch.addmm(z, x, y)",
    "addr": "torch.addr(x, u, v)",
    "bmm": "batch @ batch",
    "bmm:tiny": "tiny @ tiny",
    "cross": "torch.linalg.cross(triples, triples.flip(0))",
    "dot": "x.flatten() @ y.flatten()",
    "eigh": "torch.linalg.eigh(matrix).eigenvectors.abs().sum()",
    "linear": "F.linear(x, y, u)",
    "matrix_exp": "torch.linalg.matrix_exp(matrices)",
    "mm": "x @ y",
    "mv": "x @ u",
    "mv:transposed": "u @ x",
    "outer": "torch.outer(u, v)",
    "solve": "torch.linalg.solve(matrix, x)",
    "solve_triangular": "torch.linalg.solve_triangular(matrix, x, upper=True)",
    "vecdot": "torch.linalg.vecdot(x, y)",
}

CASES = ELEMENTWISE | REDUCTIONS | MOVEMENT | LAYERS | ALGEBRA
