// Walks the elements of up to four strided tensors together.
#ifndef BACKENDS_REFERENCE_LOOP_H_
#define BACKENDS_REFERENCE_LOOP_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "geartrain/sdk/dim.h"
#include "geartrain/types.h"

namespace geartrain::reference {

using sdk::Ints;

int64_t Product(absl::Span<const int64_t> sizes);
// The product of the sizes ahead of an axis, and of those from an axis on.
int64_t ProductBefore(const Ints& sizes, int64_t axis);
int64_t ProductFrom(const Ints& sizes, int64_t axis);

// The strides of a packed tensor, seen with `rank` axes as broadcasting does: 0 for an axis that
// is missing or has size 1, and for every axis of an empty tensor.
Ints Strides(const Ints& sizes, size_t rank);
inline Ints Strides(const Ints& sizes) { return Strides(sizes, sizes.size()); }

// One entry per tensor.
using Offsets = std::array<int64_t, 4>;

struct Axis {
  int64_t size = 1;
  Offsets strides = {};
};

class Loop {
 public:
  Loop() = default;
  // `strides` has a list for each tensor.
  Loop(const Ints& sizes, const std::vector<Ints>& strides);

  // Nests an axis inside the others, merging it with the last where that changes nothing.
  void Append(const Axis& axis);
  // These take an axis out, for the caller to walk. Where none is left it has size 1.
  Axis TakeInnermost() { return Take(rank_ - 1); }
  Axis TakeDensest(size_t tensor);

  // Calls visit(offsets) for each element, in row-major order.
  template <typename Visit>
  void ForEach(Visit visit) const {
    if (empty_) return;
    std::array<int64_t, GT_MAX_RANK> index = {};
    Offsets offsets = {};
    int axis = 0;
    do {
      visit(offsets);
      for (axis = rank_ - 1; axis >= 0; --axis) {
        const int64_t move = index[axis] + 1 < axes_[axis].size ? 1 : -index[axis];
        index[axis] += move;
        offsets = Advance(offsets, axes_[axis], move);
        if (move == 1) break;
      }
    } while (axis >= 0);
  }

  // Calls visit(offsets, run) for pieces of the innermost axis that are at most `limit` long.
  template <typename Visit>
  void ForEachRun(int64_t limit, Visit visit) const {
    Loop outer = *this;
    const Axis inner = outer.TakeInnermost();
    outer.ForEach([&](const Offsets& offsets) {
      for (int64_t done = 0; done < inner.size; done += limit) {
        visit(Advance(offsets, inner, done),
              Axis{std::min(limit, inner.size - done), inner.strides});
      }
    });
  }

 private:
  static Offsets Advance(Offsets offsets, const Axis& axis, int64_t steps) {
    for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += steps * axis.strides[i];
    return offsets;
  }
  Axis Take(int axis);

  std::array<Axis, GT_MAX_RANK> axes_;
  int rank_ = 0;
  bool empty_ = false;
};

}  // namespace geartrain::reference

#endif  // BACKENDS_REFERENCE_LOOP_H_
