// A packed tensor as the lines along one of its axes.
#ifndef BACKENDS_CPU_STEPS_LINES_H_
#define BACKENDS_CPU_STEPS_LINES_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/device.h"
#include "geartrain/kit/region.h"

namespace geartrain::cpu {

inline int64_t BytesOf(gt_dtype dtype) { return static_cast<int64_t>(gt_dtype_size(dtype)); }

inline std::byte* Advance(const void* data, int64_t elements, gt_dtype dtype) {
  return static_cast<std::byte*>(const_cast<void*>(data)) + elements * BytesOf(dtype);
}

inline std::byte* StartOf(const Access& x, const void* const* operands) {
  return Advance(operands[x.operand], x.view.offset, x.dtype);
}

// The tensor is [outer, length, inner].
struct Lines {
  static Lines Along(const sdk::Ints& sizes, int64_t axis) {
    const StridedView view = StridedView::Packed(sizes);
    return {view.Axes(0, axis).element_count(), sizes[axis], view.strides[axis]};
  }

  int64_t count() const { return outer * inner; }
  int64_t elements() const { return outer * length * inner; }
  int64_t StartOf(int64_t line) const { return line / inner * length * inner + line % inner; }

  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

// Cuts the lines into bundles of neighbours, which a Combiner takes as the rows of a tile where
// `inner` is 1, and otherwise as its columns.
class Bundles {
 public:
  struct Bundle {
    int64_t first_line;
    int64_t lines;
  };

  Bundles(const Lines& lines, int threads, int64_t most = Combiner::kMostCols)
      : neighbours_(lines.inner == 1 ? lines.outer : lines.inner),
        groups_(lines.count() / neighbours_) {
    constexpr int64_t kRowElements = 8192;
    const int64_t share = CeilDiv(neighbours_, CeilDiv(threads, groups_));
    size_ = lines.inner == 1 ? std::min(share, CeilDiv(kRowElements, lines.length))
                             : RoundUp(CeilDiv(share, CeilDiv(share, most)), 16);
    size_ = std::min(size_, most);
    per_group_ = CeilDiv(neighbours_, size_);
  }

  int64_t count() const { return groups_ * per_group_; }
  Bundle operator[](int64_t index) const {
    const int64_t first = index % per_group_ * size_;
    return {index / per_group_ * neighbours_ + first, std::min(size_, neighbours_ - first)};
  }

 private:
  int64_t neighbours_;
  int64_t groups_;
  int64_t size_;
  int64_t per_group_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_LINES_H_
