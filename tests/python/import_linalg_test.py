"""torch.linalg matches eager PyTorch, and fails where that does."""

import geartrain
import pytest
import torch
from helpers import Function, assert_same, export_to_file
from torch import linalg

NAN, INF = float("nan"), float("inf")
rand = torch.randn


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def compile_function(function, *args, **options):
    return geartrain.load(export_to_file(Function(function), args, **options))


def flat(results):
    """PyTorch's named tuples cannot be saved as a program's results."""
    return [x for result in results for x in (result if isinstance(result, tuple) else [result])]


def check(function, *args):
    got = compile_function(lambda *xs: flat(function(*xs)), *args)(*args)
    for index, (mine, theirs) in enumerate(zip(got, flat(function(*args)), strict=True)):
        try:
            assert_same(mine, theirs)
        except AssertionError as error:
            raise AssertionError(f"result {index}: {error}") from None


def well_conditioned(*shape):
    return rand(shape) + 3 * torch.eye(shape[-1]).flip(0)


def positive_definite(*shape):
    a = rand(shape)
    return a @ a.mT + torch.eye(shape[-1])


def test_solutions_inverses_and_determinants():
    def function(a, b):
        lu, pivots = linalg.lu_factor(a)
        return [
            *(linalg.inv(a), linalg.inv_ex(a), linalg.det(a), linalg.slogdet(a), a.logdet()),
            *(linalg.solve(a, b), linalg.solve(a, b[0, 0, :, 0]), linalg.solve_ex(a, a[..., 0])),
            *(linalg.solve(a, b.mT, left=False), torch.lu_solve(b, lu, pivots)),
            linalg.lu_solve(lu, pivots, b, adjoint=True),
            linalg.lu_solve(lu, pivots, b.mT, left=False, adjoint=True),
            *(linalg.matrix_power(a, n) for n in (0, 1, 3, 6, -5)),
            *(linalg.matrix_exp(x) for x in (a, a * 1e-3, a[:, :1, :1])),
            linalg.tensorinv(a[0].reshape(4, 2, 2), ind=1),
            linalg.tensorsolve(a[0].reshape(2, 2, 4), b[0, 0, :, 0], dims=(0, 1)),
        ]

    check(function, well_conditioned(3, 4, 4), rand(2, 1, 4, 2))


def test_triangular_and_positive_definite():
    def function(a, b, p):
        lower = linalg.cholesky(p.tril())
        return [
            *(lower, linalg.cholesky_ex(p.triu(), upper=True), torch.cholesky_solve(b, lower)),
            *(torch.cholesky_solve(b, lower.mT, upper=True), torch.cholesky_inverse(lower)),
            linalg.solve_triangular(p, b, upper=True),
            linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
            torch.triangular_solve(b, a, transpose=True, unitriangular=True),
        ]

    check(function, rand(4, 4), rand(2, 1, 4, 3), positive_definite(3, 4, 4))


@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5), (2, 0, 3), (0, 2, 2)])
def test_rectangular_factors(shape):
    def function(a):
        reflectors, scales = torch.geqrf(a)
        return [
            *(linalg.lu(a), linalg.lu_factor_ex(a), (reflectors, scales)),
            torch.lu_unpack(*linalg.lu_factor(a), unpack_data=False),
            *(linalg.qr(a, mode) for mode in ("reduced", "complete", "r")),
            linalg.householder_product(reflectors[..., : scales.shape[-1]], scales),
            torch.ormqr(reflectors, scales, a, transpose=True),
            torch.ormqr(reflectors, scales, a.mT, left=False),
            *(linalg.svdvals(a), linalg.pinv(a), linalg.matrix_rank(a), linalg.cond(a)),
            torch.svd(a, compute_uv=False),
        ]

    check(function, rand(shape))


def test_vectors_agree_up_to_sign():
    def function(a, s):
        u, values, vh = linalg.svd(a, full_matrices=False)
        full, wide = linalg.svd(a).U, linalg.svd(a.mT).Vh
        w, v = linalg.eigh(s, UPLO="U")
        return [
            *(u.abs(), vh.abs(), u * values[:, None] @ vh, torch.svd(a).V.abs()),
            *(full.mT @ full, full[..., :3].abs(), wide @ wide.mT, wide[:, :3].abs()),
            *(w, v.abs(), v * w[:, None] @ v.mT, linalg.eigvalsh(s)),
        ]

    check(function, rand(2, 5, 3), rand(2, 4, 4))


def test_rank_and_its_tolerances():
    def function(a, tolerance):
        s = a.mT @ a
        return [
            *(linalg.matrix_rank(a), linalg.pinv(a), torch.pinverse(a, 1e-5), linalg.pinv(a, 0.9)),
            *(linalg.matrix_rank(-s, hermitian=True), linalg.pinv(-s, hermitian=True)),
            *(linalg.matrix_rank(a, atol=tolerance), linalg.matrix_rank(a, rtol=0.9)),
            *(linalg.matrix_rank(a, 1.0), linalg.pinv(a, atol=tolerance, rtol=tolerance / 100)),
        ]

    check(function, rand(2, 6, 2) @ rand(2, 2, 5), torch.tensor([0.01, 4.0]))


def test_norms_and_condition_numbers():
    def function(a):
        orders = ["fro", "nuc", 1, -1, 2, -2, INF, -INF]
        return [
            *(linalg.matrix_norm(a, order, dim=(2, 0), keepdim=True) for order in orders),
            *(linalg.cond(a, order) for order in orders),
            *(linalg.matrix_norm(a, dtype=torch.float64), linalg.cond(a * 0, 1)),
            *(linalg.norm(a), linalg.norm(a[0], 1), linalg.norm(a[0], "nuc"), linalg.norm(a, 3, 1)),
        ]

    check(function, well_conditioned(2, 3, 3))


def test_faults_are_reported_as_info():
    def function(a):
        infos = [linalg.inv_ex(a).info, linalg.cholesky_ex(a).info, linalg.lu_factor_ex(a).info]
        return [*infos, linalg.det(a), linalg.slogdet(a), a.logdet(), linalg.matrix_rank(a)]

    rows = [[1, 2, 2, 4], [0, 0, 0, 0], [2, 0, 0, 1], [1, 2, 2, 1], [-1, 0, 0, 1]]
    check(function, torch.tensor(rows).float().reshape(-1, 2, 2))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (linalg.inv, r"singular \(element 1 of 2\)"),
        (lambda a: linalg.solve(a, a), "singular"),
        (lambda a: linalg.inv_ex(a, check_errors=True).inverse, "singular"),
        (lambda a: linalg.lu_factor(a).pivots, "singular"),
        (lambda a: linalg.matrix_power(a, -1), "singular"),
        (linalg.cholesky, "not positive definite"),
        (lambda a: linalg.svdvals(a / a.amin() * a.amin()), "NaN or infinity"),
    ],
)
def test_what_pytorch_raises_for_is_an_error(function, message):
    good, bad = positive_definite(2, 2, 2), torch.tensor([[[1.0, 0], [0, 1]], [[1, 2], [2, 4]]])
    model = compile_function(function, good)
    with pytest.raises(RuntimeError):
        function(bad)
    with pytest.raises(geartrain.Error, match=message):
        model(bad)
    assert_same(model(good), function(good))


def test_rounding_does_not_hide_a_singular_matrix():
    a = (torch.randint(-9, 9, (50, 6, 5)) @ torch.randint(-9, 9, (50, 5, 6))).float()
    assert compile_function(lambda a: linalg.inv_ex(a).info, a)(a).all()


def test_nan_and_infinity_pass_through():
    def function(a):
        return [linalg.inv_ex(a).inverse, linalg.qr(a).R, linalg.matrix_exp(a)]

    a = torch.tensor([[[NAN, 1], [1, 1]], [[INF, INF], [INF, INF]]])
    for result in compile_function(function, a)(a):
        assert not result.isfinite().flatten(1).all(1).any()


def test_dynamic_sizes():
    def function(a):
        return [linalg.pinv(a), linalg.inv(a @ a.mT + 1), linalg.det(a @ a.mT)]

    dynamic = ((dict.fromkeys(range(3), torch.export.Dim.DYNAMIC),),)
    model = compile_function(function, rand(2, 3, 4), dynamic_shapes=dynamic)
    a = rand(3, 4, 9)
    assert_same(model(a), function(a))


def test_decomposed_exports(tmp_path):
    def function(a):
        solved = [linalg.inv(a), linalg.solve(a, a.mT), linalg.cholesky(a), linalg.det(a)]
        return flat([*solved, linalg.slogdet(a), linalg.svdvals(a), linalg.eigvalsh(a)])

    a = positive_definite(2, 3, 3)
    program = torch.export.export(Function(function), (a,)).run_decompositions()
    torch.export.save(program, tmp_path / "model.pt2")
    assert_same(geartrain.load(tmp_path / "model.pt2")(a), function(a))
