"""The special functions match eager PyTorch, at their poles and outside their domains too."""

import math

import geartrain
import pytest
import torch
from helpers import Function, export_to_file
from torch import special

NAN, INF = float("nan"), float("inf")
EDGES = [-INF, -30.25, -2.5, -1, -0.9, -1e-3, -0.0, 0, 1e-9, 0.3, 1, 1.5, 2, 8.5, 26, 80, INF, NAN]


def compile_function(function, *args):
    return geartrain.load(export_to_file(Function(function), args))


def check(function, *args, rtol=1e-4, atol=1e-6):
    """`function` gives a dictionary, whose keys name a failure."""
    got, want = compile_function(function, *args)(*args), function(*args)
    torch.testing.assert_close(dict(got), want, rtol=rtol, atol=atol, equal_nan=True)


def each(names, *args):
    return {name: getattr(special, name)(*args) for name in names.split()}


def test_functions_of_one_number():
    names = """gammaln psi digamma erfc erfcx erfinv ndtr ndtri log_ndtr entr sinc i0 i0e i1 i1e
        bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1
        modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1
        spherical_bessel_j0 airy_ai"""

    def function(x, n, half):
        methods = ["lgamma", "digamma", "erfc", "erfinv", "i0", "sinc"]
        return each(names, x) | {
            name + "()": [getattr(y, name)() for y in (n, half, x[:0])] for name in methods
        }

    check(function, torch.tensor(EDGES), torch.arange(-2, 4), torch.tensor([0.25, 2.5]).bfloat16())


def test_float64_is_accurate():
    names = "gammaln digamma erfc erfcx erfinv ndtri log_ndtr i0 i1e modified_bessel_k1"
    x = torch.tensor([*EDGES, 1e-200, 0.49, 0.999, 24.9, 25, 1e6], dtype=torch.float64)
    check(lambda x: each(names, x), x, rtol=1e-11, atol=0)


def test_functions_of_two_numbers():
    def function(a, b, q):
        numbers = {"numbers": [special.zeta(3, q), special.xlog1py(2, b), torch.igammac(a, b)]}
        return each("gammainc gammaincc xlog1py", a, b) | each("zeta", a, q) | numbers

    x = torch.tensor(EDGES)
    check(function, x[:, None], x, torch.tensor([-7.25, -2, -0.3, 0, 0.5, 4, NAN]))


def test_incomplete_gamma_of_large_numbers():
    a = torch.tensor([[1e3], [1.9e4], [2.1e4], [1e5]], dtype=torch.float64)
    x = a + a.sqrt() * torch.tensor([-20, -5, -1, 0, 1e-3, 2, 6, 1e9])
    check(lambda a, x: each("gammainc gammaincc", a, x), a, x, rtol=1e-6, atol=1e-12)

    # PyTorch is 3% off here. The value is from numerical integration to 30 digits.
    a = torch.tensor([1e7], dtype=torch.float64)
    model = geartrain.load(export_to_file(Function(special.gammainc), (a, a.clone())))
    assert model(a, a - 5 * a.sqrt()).item() == pytest.approx(2.82910575829798e-7, rel=1e-9)


def test_polygamma_and_multivariate_gamma():
    def function(x):
        return {
            "polygamma": [torch.polygamma(n, x) for n in range(4)],
            "others": [special.polygamma(5, x), x.clone().polygamma_(2)],
            "poles": [special.polygamma(n, -x.abs().ceil()) for n in (0, 2, 3)],
            "mvlgamma": [x.abs().add(2).mvlgamma(p) for p in (1, 4)],
        }

    check(function, torch.tensor([-3.3, -0.6, 0, 0.1, 1, 40, NAN]))


def test_zeta_does_not_count_up_from_far_below_zero():
    q = torch.tensor([0.5 - 1e15], dtype=torch.float64)
    got = compile_function(lambda q: special.zeta(2, q), q)(q)
    assert got.item() == pytest.approx(math.pi**2)


def test_nextafter_steps_in_the_operands_dtype():
    def function(*xs):
        return {str(x.dtype): torch.nextafter(x[:, None], x) for x in xs}

    dtypes = torch.float16, torch.bfloat16, torch.float32, torch.float64
    check(function, *(torch.tensor(EDGES, dtype=dtype) for dtype in dtypes), rtol=0, atol=0)


def test_orthogonal_polynomials():
    names = "hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p"
    for kind in "tuvw":
        names += f" chebyshev_polynomial_{kind} shifted_chebyshev_polynomial_{kind}"

    def function(x, n):
        numbers = [special.hermite_polynomial_h(x, 513), special.legendre_polynomial_p(0.5, n)]
        return each(names, x, n) | {"numbers": numbers}

    x = torch.tensor([[-2.5], [-1], [-0.3], [0], [0.8], [1], [4], [NAN]], dtype=torch.float64)
    check(function, x, torch.tensor([-3, -0.5, 0, 1, 2.7, 3, 12, NAN], dtype=torch.float64))


def test_a_degree_that_would_take_for_ever_is_an_error():
    n = torch.tensor([1e15])
    with pytest.raises(geartrain.Error, match="degree is above"):
        compile_function(lambda n: special.legendre_polynomial_p(0.5, n), n)(n)


def test_kaiser_window():
    def function(x):
        windows = [torch.kaiser_window(n) for n in (0, 1, 6)]
        return {"windows": windows, "symmetric": x * torch.kaiser_window(5, False, 3.0)}

    check(function, torch.ones(5))


def test_special_functions_between_convolutions():
    def function(x, w):
        y = torch.conv2d(x, w).sigmoid()
        return {"result": torch.conv2d(torch.igamma(y, x[:1, :, :1, :1]).erfc() + 1, w)}

    torch.manual_seed(0)
    check(function, torch.rand(2, 3, 6, 6), torch.rand(3, 3, 2, 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_nan_has_a_sign(dtype):
    def function(x):
        return {
            "signbit": x.signbit(),
            "copysign": torch.ones_like(x).copysign(x),
        }

    check(function, torch.full((2,), NAN, dtype=dtype).copysign(torch.tensor([1, -1], dtype=dtype)))
