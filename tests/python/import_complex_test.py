"""Complex numbers and Fourier transforms."""

import geartrain
import numpy
import pytest
import torch
from helpers import Function, assert_same, export_to_file, run_command
from import_checks import check, each, exported, rand, seed  # noqa: F401
from torch import nn
from torch.export import Dim


def waves(*shape, dtype=torch.complex64):
    return rand(shape, dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_arithmetic(dtype):
    def formula(z, w, x):
        return [
            each("abs angle real imag conj neg exp log sqrt sin cos tanh sgn reciprocal", z),
            each("add sub mul div eq pow", z, w),
            each("add sub mul div", z, x) + each("sub div", x, z),
            [z * 2j, z + (1 - 3j), z**2, z @ w.mH, z.sum(0), z.mean(), z.cumsum(1)],
            [torch.polar(x.abs(), x), torch.complex(x, -x), torch.where(x > 0, z, w)],
            [torch.cat([z, w]), z.T[1:, ::2], z.flip(0), torch.view_as_real(z), x.to(dtype)],
            [torch.einsum("ij,kj->ik", z, w), z.diff(prepend=w), z[0, 0].cumsum(0), x.chalf()],
            [z.addcmul(w, z, value=2j), z.addcdiv(z, w), z.lerp(w, 0.3), z.movedim(0, 1)],
        ]

    check(formula, waves(3, 4, dtype=dtype), waves(3, 4, dtype=dtype), rand(3, 4))


def test_weights_and_buffers_may_be_complex():
    class Spectral(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.last = nn.Parameter(waves(5, 5)), nn.Buffer(waves(2, 5))

        def forward(self, x):
            self.last.copy_(self.last * 0.5 + torch.fft.rfft(x) @ self.weight.T)
            return self.last * 1j

    module, x = Spectral().requires_grad_(False), rand(2, 8)
    model = geartrain.load(export_to_file(module, (x,)))
    for _ in range(3):
        assert_same(model(x), module(x))


def test_inputs_of_every_kind():
    z = waves(3, 4)
    model = geartrain.load(exported(lambda z: z * 1j, z))
    for given in (z.conj(), z.T.contiguous().T):
        assert_same(model(given), given * 1j)
    (got,) = model(z.numpy())
    assert got.dtype == numpy.complex64
    assert_same(got, z * 1j)
    with pytest.raises((geartrain.Error, TypeError), match="complex"):
        model(torch.view_as_real(z))


def test_the_command_reads_complex_arrays_and_writes_pairs(tmp_path):
    z = waves(3, 4)
    numpy.save(tmp_path / "z.npy", z.numpy())
    files = ["--inputs", tmp_path / "z.npy", "--outputs", tmp_path / "y.npy"]
    run_command("run", exported(lambda z: z * 1j, z), *files)
    assert_same(numpy.load(tmp_path / "y.npy"), torch.view_as_real(z * 1j))


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_transforms_of_every_length(device, dtype):
    def formula(x):
        z = torch.complex(x, x.flip(0))
        spectrum = torch.fft.rfft(x)
        back = torch.fft.irfft(spectrum * (1 + 1j), x.shape[1])
        return torch.fft.fft(z), torch.fft.ifft(z), spectrum, back

    sizes = (({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},),)
    path = export_to_file(Function(formula), (rand(3, 10, dtype=dtype),), dynamic_shapes=sizes)
    model = geartrain.load(path, device=device, config={"poison_memory": True})
    lengths = [*range(4, 34), 49, 97, 121, 400, 1009, 2310, 4096]
    long = [48000, 65537, 2**17] if device == "cpu" else []
    for count, length in [(2, n) for n in lengths + long] + [(37, 60), (37, 61)]:
        x = rand(count, length, dtype=dtype)
        assert_same(model(x), formula(x), 1e-4 if dtype == torch.float32 else 1e-10)


def test_the_forms_of_transforms():
    def formula(x, z):
        fft = torch.fft
        return [
            each("fft ifft rfft ihfft fft2 rfft2 ihfft2 fftn ifftn rfftn fftshift", x, source=fft),
            each("irfft hfft irfft2 hfft2 irfftn ifftshift", z, source=fft),
            [fft.rfft(x, n, 1, norm) for n in (1, 2, 3, 9) for norm in ("ortho", "forward")],
            [fft.irfft(z, n, 0) for n in (1, 2, 3, 9)],
            [fft.fftfreq(7, 0.5), fft.rfftfreq(8)],
        ]

    check(formula, rand(3, 5, 6), waves(3, 5, 6))


@pytest.mark.parametrize(
    "options",
    [{}, {"center": False}, {"normalized": True, "win_length": 48}, {"onesided": False}],
    ids=str,
)
def test_stft_and_back(options):
    def formula(sound):
        window = torch.hamming_window(options.get("win_length", 64))
        spectrum = torch.stft(sound, 64, 16, window=window, return_complex=True, **options)
        return spectrum, torch.istft(spectrum * 0.5j, 64, 16, window=window, **options)

    check(formula, rand(2, 500))


def test_a_write_through_a_real_view_is_never_lost():
    def formula(z):
        w = z * 2
        torch.view_as_real(w)[..., 0] = 0
        return w

    with pytest.raises(geartrain.Error, match="view_as_real"):
        geartrain.load(exported(formula, waves(3)))
