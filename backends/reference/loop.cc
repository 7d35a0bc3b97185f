#include "backends/reference/loop.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "backends/reference/lanes.h"

namespace geartrain::reference {

int64_t Product(absl::Span<const int64_t> sizes) {
  int64_t product = 1;  // Wraps, because the sizes of an empty tensor may overflow.
  for (const int64_t size : sizes) product = Mul(product, size);
  return product;
}

int64_t ProductBefore(const Ints& sizes, int64_t axis) {
  return Product(absl::MakeSpan(sizes).first(axis));
}

int64_t ProductFrom(const Ints& sizes, int64_t axis) {
  return Product(absl::MakeSpan(sizes).subspan(axis));
}

Ints Strides(const Ints& sizes, size_t rank) {
  Ints strides(rank, 0);
  if (Product(sizes) == 0) return strides;
  int64_t stride = 1;
  for (size_t back = 1; back <= sizes.size(); ++back) {
    const int64_t size = sizes[sizes.size() - back];
    if (size != 1) strides[rank - back] = stride;
    stride *= size;
  }
  return strides;
}

Loop::Loop(const Ints& sizes, const std::vector<Ints>& strides) : empty_(Product(sizes) == 0) {
  for (size_t i = 0; i < sizes.size(); ++i) {
    Axis axis = {sizes[i]};
    for (size_t tensor = 0; tensor < strides.size(); ++tensor) {
      axis.strides.at(tensor) = strides[tensor][i];
    }
    Append(axis);
  }
}

void Loop::Append(const Axis& axis) {
  empty_ = empty_ || axis.size == 0;
  if (empty_ || axis.size == 1) return;
  if (rank_ > 0 && axes_[rank_ - 1].strides == Advance({}, axis, axis.size)) {
    axes_[rank_ - 1] = {axes_[rank_ - 1].size * axis.size, axis.strides};
  } else {
    axes_.at(rank_++) = axis;
  }
}

Axis Loop::TakeDensest(size_t tensor) {
  int densest = rank_ - 1;
  for (int axis = 0; axis < rank_; ++axis) {
    if (std::abs(axes_[axis].strides[tensor]) < std::abs(axes_[densest].strides[tensor])) {
      densest = axis;
    }
  }
  return Take(densest);
}

Axis Loop::Take(int axis) {
  if (rank_ == 0) return {};
  const Axis taken = axes_[axis];
  std::copy(axes_.begin() + axis + 1, axes_.begin() + rank_, axes_.begin() + axis);
  --rank_;
  return taken;
}

}  // namespace geartrain::reference
