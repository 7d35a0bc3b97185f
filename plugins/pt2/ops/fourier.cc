// Windows, and the Fourier transforms that take and give real numbers, as matrix products.
#include <numbers>
#include <string_view>

#include "plugins/pt2/ops/product.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
// The matrix grows with the square of this.
constexpr int64_t kLongestTransform = 4096;

// `imaginary` is null while it is 0.
struct Complex {
  Tensor real;
  Tensor imaginary;
};

// The unscaled inverse transform along `axis`, to `length` samples. With `half`, the input holds
// only the frequencies that are not negative, and the result is real.
Complex Synthesize(const Complex& x, int64_t axis, Dim length, bool half) {
  Emitter& emitter = x.real.emitter();
  emitter.Require(AtMost(length, kLongestTransform), "a transform may have at most 4,096 samples");
  const Dim count = Min(x.real.dim(axis), half ? FloorDiv(length, 2) + 1 : length);
  const Tensor frequency = emitter.Iota(count, 0, 2);
  const Tensor period = frequency.Size(length);
  const Tensor phase = Binary("rem", frequency * emitter.Iota(length), period);
  const Tensor angle = phase.To(GT_F64) * kTurn / period.To(GT_F64);
  const Tensor mirrored = (frequency > 0) & (frequency * 2 < period);
  const Ints order = Join(OtherAxes({axis}, x.real.rank()), {axis});
  const auto times = [&](Tensor part, const char* wave) {
    const Tensor basis = angle.Op(wave).To(part.dtype());
    return Matmul(part.Narrow(axis, 0, count).Permute(order),
                  half ? Where(mirrored, basis * 2, basis) : basis)
        .Permute(InversePermutation(order));
  };
  Complex y = {times(x.real, "cos"), half ? Tensor() : times(x.real, "sin")};
  if (x.imaginary) y.real = y.real - times(x.imaginary, "sin");
  if (x.imaginary && !half) y.imaginary = y.imaginary + times(x.imaginary, "cos");
  return y;
}

// For a real input, hfft differs from irfft only in its scale.
Tensor RealTransform(Call& call, Tensor x) {
  const bool any_count = call.op().ends_with("n");
  const bool two = call.op().ends_with("2");
  const Shape lengths = call.Sizes(any_count || two ? "s" : "n");
  Ints axes = call.Axes("dim", x.rank());
  if (axes.empty()) {
    const int64_t count = !any_count        ? (two ? 2 : 1)
                          : lengths.empty() ? x.rank()
                                            : std::ssize(lengths);
    axes = Span(WrapAxis(-count, x.rank()), x.rank());
  }
  Complex y = {x};
  Dim total = 1;
  for (size_t i = 0; i < axes.size(); ++i) {
    const bool half = i + 1 == axes.size();
    const Dim whole = half ? (x.dim(axes[i]) - 1) * 2 : x.dim(axes[i]);
    const Dim length = lengths.empty() || lengths.at(i) == -1 ? whole : lengths[i];
    y = Synthesize(y, axes[i], length, half);
    total = total * length;
  }
  const std::string_view norm = call.Text("norm", "backward");
  RefuseUnless(norm == "backward" || norm == "forward" || norm == "ortho",
               "this normalization is not supported");
  if (norm == "ortho") return y.real / Sqrt(x.Size(total));
  return (norm == "backward") == call.op().starts_with("fft_irfft") ? y.real / x.Size(total)
                                                                    : y.real;
}

Tensor Shift(Call& call) {
  Tensor x = call.Input();
  for (const int64_t axis : call.Has("dim") ? call.Axes("dim", x.rank()) : Span(0, x.rank())) {
    x = RollAxis(x, axis, FloorDiv(x.dim(axis) + (call.op() == "fft_ifftshift" ? 1 : 0), 2));
  }
  return x;
}

Tensor Window(Call& call) {
  call.IgnorePlacement();
  const Dim length = call.Size("window_length");
  const Tensor i = call.emitter().Iota(length).To(GT_F64);
  const Tensor part = i / i.Size(call.Flag("periodic", true) ? length : length - 1);
  const Tensor wave = (part * kTurn).Op("cos");
  Tensor y;
  if (call.op() == "bartlett_window") {
    y = 1 - Abs(part * 2 - 1);
  } else if (call.op() == "blackman_window") {
    y = 0.42 - 0.5 * wave + 0.08 * (part * (2 * kTurn)).Op("cos");
  } else if (call.op() == "hann_window") {
    y = 0.5 - 0.5 * wave;
  } else {
    y = call.Float("alpha", 0.54) - call.Float("beta", 0.46) * wave;
  }
  return Where(Eq(i.Size(length), 1), 1, y).To(call.Dtype("dtype", call.ResultType().dtype));
}

}  // namespace

Rows FourierOps() {
  return {
      {"fft_irfft fft_irfft2 fft_irfftn fft_hfft fft_hfft2 fft_hfftn", Promotion::kFloat,
       RealTransform},
      {"fft_fftshift fft_ifftshift", Shift},
      {"hann_window hamming_window blackman_window bartlett_window", Window},
  };
}

}  // namespace geartrain::pt2
