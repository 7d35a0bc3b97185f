// The gradient of a Fourier transform is the transform in the other direction.
#include "plugins/autodiff/rules.h"

namespace geartrain::autodiff {
namespace {

// Swapping the parts on both sides turns the forward transform into the inverse one.
void Fft(const Step& step) {
  const Tensors swapped = step.emitter().Create("fft", {step.gradient(1), step.gradient(0)});
  step.Give(0, [&] { return swapped[1]; });
  step.Give(1, [&] { return swapped[0]; });
}

// How often each frequency of a half spectrum occurs in the whole one.
Tensor Multiplicities(Tensor half, Dim length) {
  const Tensor frequency = half.Iota(half.rank() - 1);
  return Where((frequency > 0) & (frequency * 2 < frequency.Size(length)), half.Real(2), 1);
}

void Rfft(const Step& step) {
  const Dim length = step.x().dim(-1);
  step.Give(0, [&] {
    const Tensor counts = Multiplicities(step.y(), length);
    return step.emitter().Op("irfft", {step.gradient(0) / counts, step.gradient(1) / counts},
                             {{"length", length}});
  });
}

void Irfft(const Step& step) {
  const Tensors spectrum = step.emitter().Create("rfft", {step.gradient()});
  const Tensor counts = Multiplicities(step.x(), step.y().dim(-1));
  for (const size_t i : {0, 1}) step.Give(i, [&] { return spectrum[i] * counts; });
}

}  // namespace

Rules FourierRules() { return {{"fft", Fft}, {"rfft", Rfft}, {"irfft", Irfft}}; }

}  // namespace geartrain::autodiff
