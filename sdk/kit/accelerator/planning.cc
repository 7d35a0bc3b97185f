#include "geartrain/kit/accelerator/planning.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

namespace geartrain {

absl::StatusOr<std::vector<Access>> OperandsOf(const Region& region) {
  std::optional<std::vector<Access>> operands = region.AnchorOperands();
  if (!operands) return Declined();
  return *std::move(operands);
}

absl::StatusOr<std::vector<Access>> OperandsOfLoneAnchor(const Region& region) {
  return region.results() == region.anchor().results() ? OperandsOf(region) : Declined();
}

absl::StatusOr<Access> AnchorInResult(const Region& region, Access result) {
  const sdk::Node last = region.result().node();
  if (last == region.anchor()) return result;
  if (!last.Is("transpose") || last.operand(0).node() != region.anchor()) return Declined();
  const sdk::Ints permutation = last.GetInts("permutation");
  sdk::Ints inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  result.view = result.view.Transposed(inverse);
  return result;
}

Access WithView(Access access, StridedView view) {
  access.view = std::move(view);
  return access;
}

bool IsWhole(const Access& access) { return access.view.offset == 0 && access.view.IsContiguous(); }

int64_t SizeOf(const sdk::Ints& sizes, int64_t first, int64_t last) {
  return std::accumulate(sizes.begin() + first, sizes.begin() + last, int64_t{1},
                         std::multiplies<>());
}

Access Rotated(Access access, bool to_last) {
  sdk::Ints axes(access.view.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::rotate(axes.begin() + 1, to_last ? axes.begin() + 2 : axes.end() - 1, axes.end());
  access.view = access.view.Transposed(axes);
  return access;
}

Access Oriented(Access matrix, bool transposed) {
  if (transposed) {
    std::swap(matrix.view.sizes.end()[-1], matrix.view.sizes.end()[-2]);
    std::swap(matrix.view.strides.end()[-1], matrix.view.strides.end()[-2]);
  }
  return matrix;
}

}  // namespace geartrain
