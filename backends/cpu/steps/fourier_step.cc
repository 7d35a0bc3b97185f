// Fourier transforms. A real signal of even length is transformed as a complex one of half the
// length, whose parts are its even and odd samples.
#include <algorithm>
#include <cmath>
#include <complex>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/lines.h"
#include "backends/cpu/steps/steps.h"
#include "backends/cpu/steps/transform.h"

namespace geartrain::cpu {
namespace {

template <typename T>
class FourierStep : public Step {
 public:
  FourierStep(sdk::Node node, std::vector<Access> operands, const Device& device)
      : operands_(std::move(operands)),
        is_complex_(node.Is("fft")),
        synthesizes_(node.Is("irfft")),
        length_((synthesizes_ ? node.result() : node.operand(0)).dim(-1).raw()),
        rows_(node.result().element_count() / node.result().dim(-1).raw()),
        pairs_(!is_complex_ && length_ % 2 == 0),
        inner_length_(pairs_ ? length_ / 2 : length_),
        transform_(rows_, inner_length_, device),
        kernels_(FourierKernelsFor<T>(device.isa)),
        threads_(device.ThreadsForElements(rows_ * length_)) {}

  absl::Status Prepare(sdk::Context /*context*/) override {
    transform_.Prepare();
    if (pairs_) turns_.resize(length_);
    ParallelRanges(threads_, std::ssize(turns_) / 2,
                   [&](int64_t first, int64_t last, int /*thread*/) {
                     for (int64_t k = first; k < last; ++k) {
                       const std::complex<T> root(RootOfUnity(k, length_));
                       turns_[k] = root.imag();
                       turns_[inner_length_ + k] = synthesizes_ ? root.real() : -root.real();
                     }
                   });
    return absl::OkStatus();
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const auto operand = [&](size_t i) {
      return const_cast<T*>(reinterpret_cast<const T*>(StartOf(operands_[i], operands)));
    };
    const auto result = [&](size_t i) { return static_cast<T*>(results[i]); };
    auto* room = static_cast<T*>(workspace);
    const int64_t frequencies = length_ / 2 + 1;
    if (is_complex_) {
      transform_.Run({operand(0), operand(1), length_}, {result(0), result(1), length_}, room);
    } else if (synthesizes_) {
      Synthesize({operand(0), operand(1), frequencies}, result(0), room);
    } else {
      Analyze(operand(0), {result(0), result(1), frequencies}, room);
    }
    return {};
  }
  const char* kernel() const override { return "fourier"; }
  size_t workspace_bytes() const override {
    const int64_t parts = is_complex_ ? 0 : synthesizes_ && !pairs_ ? 3 : 2;
    return (parts * RoundUp(rows_ * inner_length_, 16) + transform_.room()) * sizeof(T);
  }
  double flops() const override {
    return 5 * static_cast<double>(rows_ * inner_length_) * std::log2(inner_length_ + 1);
  }

 private:
  // Calls visit(row, first, end) on the frequencies between 0 and the highest, a piece at a time.
  template <typename Visit>
  void ForEachPiece(const Visit& visit) const {
    constexpr int64_t kPiece = 8192;
    const int64_t end = (length_ + 1) / 2;
    const int64_t pieces = CeilDiv(end, kPiece);
    ParallelRanges(threads_, rows_ * pieces, [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t task = first; task < last; ++task) {
        const int64_t start = task % pieces * kPiece;
        visit(task / pieces, std::max<int64_t>(start, 1), std::min(start + kPiece, end));
      }
    });
  }

  void Untangle(const Signal<T>& x, T scale, const Signal<T>& y) const {
    ForEachPiece([&](int64_t row, int64_t first, int64_t end) {
      kernels_.untangle(x.ConstRow(row), {turns_.data(), turns_.data() + inner_length_}, scale,
                        inner_length_, first, end, y.Row(row));
    });
  }

  void Analyze(T* x, const Signal<T>& y, T* room) const {
    const Signal<T> z = TakeSignal(room, rows_, inner_length_);
    transform_.Run({x, pairs_ ? x + 1 : nullptr, length_, pairs_ ? 2 : 1}, z, room);
    if (pairs_) {
      Untangle(z, 0.5, y);
    } else {
      ForEachPiece([&](int64_t row, int64_t first, int64_t end) {
        std::copy(z.Row(row).real + first, z.Row(row).real + end, y.Row(row).real + first);
        std::copy(z.Row(row).imaginary + first, z.Row(row).imaginary + end,
                  y.Row(row).imaginary + first);
      });
    }
    for (int64_t row = 0; row < rows_; ++row) {
      const Split<T> from = z.Row(row);
      const Split<T> to = y.Row(row);
      to.real[0] = from.real[0] + (pairs_ ? from.imaginary[0] : 0);
      to.imaginary[0] = 0;
      if (!pairs_) continue;
      to.real[inner_length_] = from.real[0] - from.imaginary[0];
      to.imaginary[inner_length_] = 0;
    }
  }

  void Synthesize(const Signal<T>& x, T* y, T* room) const {
    const Signal<T> z = TakeSignal(room, rows_, inner_length_);
    for (int64_t row = 0; row < rows_; ++row) {
      const T* real = x.Row(row).real;
      z.Row(row).real[0] = real[0] + (pairs_ ? real[inner_length_] : 0);
      z.Row(row).imaginary[0] = pairs_ ? real[0] - real[inner_length_] : 0;
    }
    if (pairs_) {
      Untangle(x, 1, z);
      return transform_.Run(z.Swapped(), Signal<T>{y, y + 1, length_, 2}.Swapped(), room);
    }
    ForEachPiece([&](int64_t row, int64_t first, int64_t end) {
      const Split<T> half = x.Row(row);
      const Split<T> whole = z.Row(row);
      for (int64_t k = first; k < end; ++k) {
        whole.real[k] = whole.real[length_ - k] = half.real[k];
        whole.imaginary[k] = half.imaginary[k];
        whole.imaginary[length_ - k] = -half.imaginary[k];
      }
    });
    T* const dropped = std::exchange(room, room + RoundUp(rows_ * length_, 16));
    transform_.Run(z.Swapped(), Signal<T>{y, dropped, length_}.Swapped(), room);
  }

  std::vector<Access> operands_;
  bool is_complex_;
  bool synthesizes_;
  int64_t length_;
  int64_t rows_;
  bool pairs_;
  int64_t inner_length_;
  Transform<T> transform_;
  FourierKernels<T> kernels_;
  int threads_;
  // -i times each root, or the conjugate of that: the real parts, and then the imaginary ones.
  std::vector<T> turns_;
};

}  // namespace

std::unique_ptr<Step> PlanFourier(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  if (!operands) return nullptr;
  if (node.result().dtype() == GT_F32)
    return std::make_unique<FourierStep<float>>(node, *std::move(operands), device);
  if (node.result().dtype() == GT_F64)
    return std::make_unique<FourierStep<double>>(node, *std::move(operands), device);
  return nullptr;
}

}  // namespace geartrain::cpu
