"""Order statistics, structured matrices, view copies and other tensor functions match eager."""

import geartrain
import pytest
import torch
from import_checks import NAN, awkward, check, each, exported, rand, seed  # noqa: F401

aten = torch.ops.aten


def test_signs_exponents_and_divisors():
    def function(x, y, m, n):
        return [
            *each("hypot logaddexp2 heaviside float_power", x, y),
            *each("signbit angle isreal frexp real conj_physical", y),
            *(1 / x.copysign(y), y.ldexp(n[:, None]), m.signbit(), m.gcd(n), m.lcm(n)),
            *(torch.logspace(-1, 2, 5, 3), torch.linspace(-3, 8, 5, dtype=torch.int32)),
            *each("hann_window hamming_window blackman_window bartlett_window", 6),
            *(torch.hamming_window(5, False, 0.6, 0.3), torch.hann_window(1, False)),
        ]

    y = torch.cat([awkward(), torch.tensor([-0.0, 1e-42, 3e38])])
    fibonacci = 7540113804746346429, 4660046610375530309
    m, n = torch.tensor([[0], [-12], [35]]), torch.tensor([0, 18, -7])
    check(function, awkward()[:, None], y, m, n)
    check(torch.gcd, torch.tensor(fibonacci[::-1]), torch.tensor(fibonacci))


def test_order_statistics():
    def function(x, gaps, ties, q):
        modes = "linear", "lower", "higher", "nearest", "midpoint"
        return [
            *(x.median(), x.median(0), x.kthvalue(2, keepdim=True), x.msort(), x[:0].median()),
            *(gaps.median(), gaps.median(1), gaps.nanmedian(), gaps.nanmedian(1, True)[0]),
            *(ties.mode(), ties.mode(0, True), ties.median(1), x[0, 0].mode(), gaps.nanmean(1)),
            *(x.quantile(q, 1, interpolation=mode) for mode in modes),
            *(gaps.quantile(0.3, -1), gaps.nanquantile(q, 1, True), x.quantile(q, keepdim=True)),
            *(gaps.logcumsumexp(1), (x * 200).logcumsumexp(-1), x[:0].logcumsumexp(0)),
        ]

    gaps = torch.tensor([[1, NAN, -2, 5], [NAN] * 4, [3, -1, 0, 2]])
    ties = torch.tensor([[2, 1, 2, 1, 0], [3, 3, -1, 3, 7]])
    check(function, rand(4, 6), gaps, ties, torch.tensor([0, 0.3, 0.5, 1]))


def test_searching_and_counting():
    def function(x, edges, rows, points, repeats):
        return [
            *(torch.bucketize(x, edges), torch.bucketize(x, edges, right=True, out_int32=True)),
            *(torch.searchsorted(edges, 0.5, side="right"), torch.searchsorted(edges[:0], x)),
            torch.searchsorted(rows, -rows, sorter=rows.argsort()),
            *(torch.isin(x, edges), torch.isin(x, edges[:0], invert=True), torch.isin(x, 1)),
            *(x.histc(4, -1, 1), rows.histc(3), edges[:1].histc(3), x[:-1].histogram(edges[1:])),
            *(points.histogram(4, density=True), points.histogram(3, range=(0, 1), weight=points)),
            *(torch.histogramdd(points, [2, 3]), (rows > 0).nonzero_static(size=12, fill_value=-2)),
            *(torch.tril_indices(3, 4, 1), torch.triu_indices(4, 2, -1, dtype=torch.int32)),
            rows.repeat_interleave(repeats, 0, output_size=3),
        ]

    edges = torch.tensor([-1, 0, 0.5, 0.5, 8])
    check(function, awkward(), edges, rand(2, 5), rand(20, 2), torch.tensor([0, 3]))


def test_data_that_does_not_fit_is_an_error():
    def function(x, q, repeats, mask):
        repeated = x.repeat_interleave(repeats, output_size=3)
        return x.quantile(q, interpolation="lower"), repeated, x.masked_scatter(mask, x[:1])

    good = rand(2), torch.tensor(0.5), torch.tensor([1, 2]), torch.tensor([False, True])
    model = geartrain.load(exported(function, *good))
    model(*good)
    for index, bad in ((1, 1.1), (2, [2, 2]), (2, [4, -1]), (3, [True, True])):
        with pytest.raises(geartrain.Error):
            model(*good[:index], torch.tensor(bad), *good[index + 1 :])


def test_structured_matrices_and_products():
    def function(x, m, v, n):
        return [
            *(v.diag(-1), m.diag(1), m.diag(9), x.diag_embed(1, 2, 0), m.diagflat(), n.trace()),
            *(torch.block_diag(m, v, n, m[:0]), torch.kron(x, n), torch.cartesian_prod(v, m[0])),
            *(torch.linalg.vander(m, N=3), torch.vander(v), torch.linalg.diagonal(x, offset=-1)),
            *(m.T.repeat(2, 1).fill_diagonal_(7, wrap=True), x.sum_to_size(3, 1)),
            *(torch.linalg.cross(x, m[None], dim=1), m.cross(m.cos(), 0), x.inner(m), v.vdot(v)),
            *(torch.linalg.vecdot(x, m), torch.linalg.multi_dot([v, m, m.T])),
            *(m.addr(v, m[0], beta=2, alpha=-1), (v * NAN).addbmm(x, x.mT, beta=0, alpha=3)),
        ]

    check(function, rand(2, 3, 4), rand(3, 4), rand(3), torch.tensor([[100, 2], [-3, 100]]).char())


def test_rearrangements():
    def function(x, v):
        return [
            *(x.rot90(k, (2, 0)) for k in (-1, 0, 1, 2)),
            *each("fliplr flipud", x),
            *each("atleast_1d atleast_2d atleast_3d", v[0], v, x[0]),
            *each("dstack column_stack row_stack", [v, -v]),
            *(
                x.hsplit(3),
                x.vsplit([1]),
                x.dsplit([3, 1, 9]),
                x.tensor_split([-1], 1),
                v.hsplit([]),
            ),
            *(x.unsafe_chunk(2, 1), x.unsafe_split(3, 2), torch._chunk_cat([x, x[:, :2]], 1, 2)),
            *(x.clone().resize_(2, 5), torch.fft.fftshift(x), torch.fft.ifftshift(x, 1)),
        ]

    check(function, rand(2, 3, 4), rand(3))


def test_copies_of_views_do_not_see_later_writes():
    def function(x):
        x = x.clone()
        copies = [
            *(torch.view_copy(x, (-1,)), torch.squeeze_copy(x[:1]), torch.unsqueeze_copy(x, 1)),
            *(torch.permute_copy(x, (1, 0)), torch.transpose_copy(x, 0, 1), torch.t_copy(x)),
            *(torch.expand_copy(x, (2, -1, -1)), torch.slice_copy(x, 1, 1), x.narrow_copy(0, 1, 2)),
            *(torch.select_copy(x, 0, -1), torch.split_copy(x, 2), torch.unbind_copy(x)),
            *(torch.split_with_sizes_copy(x, [1, 3], 1), torch.diagonal_copy(x, 1)),
            *(torch.unfold_copy(x, 1, 2, 1), torch.as_strided_copy(x, (2, 2), (1, 3), 1)),
        ]
        views = x.hsplit(2), torch.atleast_3d(x), torch.linalg.diagonal(x)
        x.add_(1)
        return copies, views

    check(function, rand(3, 4))


def test_scattered_writes():
    def function(x, n, index, mask):
        reductions = "prod", "mean", "amax", "amin"
        return [
            *(x.index_reduce(1, index, -x, how, include_self=False) for how in reductions),
            *(n.index_reduce(0, index, n, "mean"), n.scatter_reduce(0, index, n, "mean")),
            *(
                x.put(index - 2, x[0], True),
                x.masked_scatter(mask, x.T),
                x.diagonal_scatter(x[1, :2], -1),
            ),
            *(
                x.masked_scatter(mask & False, x[:0]),
                x.as_strided_scatter(x[:2, :2], (2, 2), (1, 5), 2),
            ),
            aten._unsafe_masked_index(x, mask, [None, index * 9 - 9], 7),
            aten._unsafe_masked_index_put_accumulate(x, mask, [None, index * 9 - 9], x),
        ]

    index, mask = torch.tensor([1, 3, 1, 1]), torch.tensor([True, False, True, True])
    check(function, rand(3, 4), torch.tensor([-7, 2, -4, 1]), index, mask)


def test_integrals_derivatives_and_real_transforms():
    def function(y, x):
        transforms = "irfft irfft2 irfftn hfft hfft2 hfftn"
        return [
            *(torch.trapezoid(y, dx=0.5), torch.trapezoid(y, x), torch.trapz(y, y.cos(), dim=0)),
            *(torch.cumulative_trapezoid(y, x), torch.trapezoid((y * 9).long()[:, :1], dim=1)),
            *(torch.gradient(y), torch.gradient(y, spacing=[2.0, 0.5], dim=[2, 0], edge_order=2)),
            torch.gradient(y, spacing=[x], dim=[-1], edge_order=2),
            *each(transforms, y, source=torch.fft),
            *(torch.fft.irfft(y, 5, 1, "ortho"), torch.fft.hfftn(y, (2, 11), (2, 0), "forward")),
        ]

    check(function, rand(3, 4, 5), torch.tensor([0, 0.5, 2, 2.25, 4]))


def test_spreads_neither_overflow_nor_vanish():
    def function(x, equal, scales):
        deviation, mean = torch.std_mean(x, 1)
        return [
            *(deviation / scales, mean / scales, x.T.contiguous().std(0) / scales),
            *(x[3:6].var(1) / scales[3:6] / scales[3:6], x[:, :1].norm(dim=1) / scales),
            *(x[1:].bfloat16().std(1) / scales[1:].bfloat16(), x[:, 1].hypot(x[:, 2]) / scales),
            *(equal.std(0) == 0, equal.T.contiguous().var(1) == 0, (x[3:5] + 3e6).std(1)),
            *(torch.std_mean(x[:, :0], 1), x[:, :1].var(1)),
        ]

    scales = torch.tensor([1e-39, 1e-30, 1e-23, 1e-18, 1, 1e19, 1e25, 5e37])
    check(function, rand(8, 200) * scales[:, None], rand(40).repeat(77, 1), scales)


def test_embedding_bag_gives_what_its_gradient_needs():
    def function(weight, indices, offsets):
        return [
            torch.embedding_bag(weight, indices, offsets, False, mode, False, None, False, 2)
            for mode in range(3)
        ]

    check(function, rand(5, 2), torch.tensor([1, 2, 4, 2, 0]), torch.tensor([0, 2, 2, 5]))
