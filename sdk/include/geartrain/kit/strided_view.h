// Expresses chains of view ops as an offset and strides, so that kernels can read through them.
#ifndef GEARTRAIN_KIT_STRIDED_VIEW_H_
#define GEARTRAIN_KIT_STRIDED_VIEW_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "geartrain/sdk/graph.h"

namespace geartrain {

// Strides and the offset count elements. Sizes are fixed, and none is zero.
struct StridedView {
  sdk::Ints sizes;
  sdk::Ints strides;
  int64_t offset = 0;

  static StridedView Packed(const sdk::Ints& sizes);

  int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  int64_t element_count() const;
  // Whether the elements are consecutive and in row-major order.
  bool IsContiguous() const;

  StridedView Transposed(const sdk::Ints& permutation) const;
  StridedView BroadcastTo(const sdk::Ints& shape) const;
  StridedView Sliced(const sdk::Ints& starts, const sdk::Ints& shape, const sdk::Ints& steps) const;
  // Empty where no strides give this shape without a copy.
  std::optional<StridedView> Reshaped(const sdk::Ints& shape) const;
  // The same elements in the same order, on the fewest axes.
  StridedView Collapsed() const;
  // The axes from `first` up to `last`, with offset 0.
  StridedView Axes(int64_t first, int64_t last) const;
  // The position of every element, in row-major order.
  std::vector<int64_t> Positions() const;
};

// The result of a node with GT_TRAIT_VIEW, given its operand. Empty where it needs a copy.
std::optional<StridedView> ApplyView(sdk::Node node, const StridedView& operand);

// Gives views of equal element counts one shape, with the fewest axes. False if there is none.
bool AlignViews(const std::vector<StridedView*>& views);

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_STRIDED_VIEW_H_
