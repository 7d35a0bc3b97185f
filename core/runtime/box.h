// Boxes within tensors: the means to pad, trim, split and join them.
#ifndef CORE_RUNTIME_BOX_H_
#define CORE_RUNTIME_BOX_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "geartrain/types.h"

namespace geartrain {

// A strided view that holds its own shape. It starts as the whole tensor.
class Box {
 public:
  explicit Box(const gt_tensor& tensor);

  // Keeps `size` places from `start` on, which lie inside the box.
  Box& Narrow(int axis, int64_t start, int64_t size);
  // Keeps the corner at the origin.
  Box& Trim(absl::Span<const int64_t> sizes);
  // Repeats an axis of size 1.
  Box& Repeat(int axis, int64_t size);

  // Valid while the box lives and does not change.
  gt_tensor tensor() const;

  // The source has this box's dtype and shape, and shares no memory with it.
  void CopyFrom(const Box& source) const;
  // The number is clamped to what the dtype holds.
  void Fill(double number) const;

 private:
  void CopyAxes(int axis, const Box& source, const std::byte* from, std::byte* to) const;

  std::byte* data_;
  gt_dtype dtype_;
  int64_t element_bytes_;
  int rank_;
  std::array<int64_t, GT_MAX_RANK> sizes_ = {};
  std::array<int64_t, GT_MAX_RANK> strides_ = {};
};

// Fills `whole` outside the corner of these sizes.
void FillOutside(const Box& whole, absl::Span<const int64_t> corner, double number);

}  // namespace geartrain

#endif  // CORE_RUNTIME_BOX_H_
