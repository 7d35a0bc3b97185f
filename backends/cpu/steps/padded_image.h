// A convolution's input as the GEMM kernel reads it.
#ifndef BACKENDS_CPU_STEPS_PADDED_IMAGE_H_
#define BACKENDS_CPU_STEPS_PADDED_IMAGE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/fused/loop.h"
#include "backends/cpu/steps/conv_shape.h"

namespace geartrain::cpu {

// The input where it lies, or else a packed copy that includes its padding and dilation, so that
// the kernel needs no edge cases.
class PaddedImage {
 public:
  static std::optional<PaddedImage> Plan(const ConvShape& shape, const Device& device);

  // Where each window starts, and where its taps and one group's channels lie from there.
  const StridedView& pixels() const { return pixels_; }
  const StridedView& window() const { return window_; }

  int64_t workspace_bytes() const {
    const auto element_bytes = static_cast<int64_t>(gt_dtype_size(x_.dtype));
    return copy_ ? RoundUp(view_.element_count() * element_bytes, 64) : 0;
  }
  const void* Get(const void* const* operands, void* workspace) const;

 private:
  bool PlanCopy(const ConvShape& shape, const Device& device);
  void PlanZeros(const sdk::Ints& starts, const sdk::Ints& kept, const sdk::Ints& steps,
                 const Device& device);

  Access x_;
  StridedView view_;
  StridedView pixels_;
  StridedView window_;
  std::vector<Loop> zeros_;
  std::optional<Loop> copy_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_PADDED_IMAGE_H_
