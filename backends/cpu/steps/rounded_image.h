// The left-hand side of a quantized product, as the integer kernels read it.
#ifndef BACKENDS_CPU_STEPS_ROUNDED_IMAGE_H_
#define BACKENDS_CPU_STEPS_ROUNDED_IMAGE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/device.h"
#include "backends/cpu/steps/conv_shape.h"

namespace geartrain::cpu {

// A rounded copy of a convolution's input that includes its padding. The rows of a matrix are the
// pixels under a window of one tap.
class RoundedImage {
 public:
  // `x` is [leading axes, one for each of `axes`, channels]. Empty unless the channels are
  // consecutive.
  static std::optional<RoundedImage> Plan(const Access& x, const std::vector<ConvAxis>& axes,
                                          const Device& device);

  // The pixel where each window starts, and those of its taps from there.
  const StridedView& windows() const { return windows_; }
  const StridedView& taps() const { return taps_; }
  int64_t pixel_count() const { return pixel_count_; }

  // `rounding` has the format and the weights' norm.
  void Write(const void* const* operands, Rounding rounding, int64_t pixel_bytes,
             std::byte* image) const;

 private:
  // A pixel of the copy is the input's pixel `low` earlier, if there is one.
  struct Axis {
    int64_t size;
    int64_t low;
    int64_t input_size;
    int64_t input_stride;
  };

  void WriteLine(const std::byte* x, int64_t line, int64_t first, int64_t last, Rounding rounding,
                 int64_t pixel_bytes) const;

  Access x_;
  std::vector<Axis> axes_;
  StridedView windows_;
  StridedView taps_;
  int64_t pixel_count_ = 1;
  decltype(IntegerKernels::round) round_ = nullptr;
  int threads_ = 1;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_ROUNDED_IMAGE_H_
