#include "core/ir/interval.h"

#include <algorithm>

namespace geartrain {
namespace {

bool IsInfinite(int64_t bound) { return bound == INT64_MIN || bound == INT64_MAX; }

int64_t AddBounds(int64_t a, int64_t b, int64_t absorbing) {
  if (a == absorbing || b == absorbing) return absorbing;
  int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return a < 0 ? INT64_MIN : INT64_MAX;
}

int64_t MultiplyBounds(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product = 0;
  if (!IsInfinite(a) && !IsInfinite(b) && !__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
}

int64_t DivideBounds(int64_t a, int64_t b) { return IsInfinite(a) ? a : FloorDivide(a, b); }

Interval OverCorners(int64_t (*function)(int64_t, int64_t), Interval a, Interval b) {
  const auto [min, max] = std::minmax({function(a.min, b.min), function(a.min, b.max),
                                       function(a.max, b.min), function(a.max, b.max)});
  return {min, max};
}

}  // namespace

Interval ApplyToIntervals(gt_dim_op op, Interval left, Interval right) {
  const bool divisor_is_positive = right.min >= 0 && right.max > 0;  // Zero gives no value at all.
  switch (op) {
    case GT_DIM_ADD:
      return {AddBounds(left.min, right.min, INT64_MIN), AddBounds(left.max, right.max, INT64_MAX)};
    case GT_DIM_MUL:
      return OverCorners(MultiplyBounds, left, right);
    case GT_DIM_FLOOR_DIV:
      if (!divisor_is_positive) return {};
      return OverCorners(DivideBounds, left, {std::max<int64_t>(right.min, 1), right.max});
    case GT_DIM_MOD:
      if (!divisor_is_positive) return {};
      return {0,
              std::min(AddBounds(right.max, -1, INT64_MAX), left.min < 0 ? INT64_MAX : left.max)};
    case GT_DIM_MIN:
      return {std::min(left.min, right.min), std::min(left.max, right.max)};
    case GT_DIM_MAX:
      return {std::max(left.min, right.min), std::max(left.max, right.max)};
    case GT_DIM_EQUAL:
    case GT_DIM_LESS:
      return {0, 1};
    default:
      return {};
  }
}

}  // namespace geartrain
