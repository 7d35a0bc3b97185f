// Inclusive bounds on a size. The limits of int64_t stand for the infinities.
#ifndef CORE_IR_INTERVAL_H_
#define CORE_IR_INTERVAL_H_

#include <cstdint>

#include "geartrain/plugin_abi.h"

namespace geartrain {

struct Interval {
  int64_t min = INT64_MIN;
  int64_t max = INT64_MAX;

  bool is_point() const { return min == max && min != INT64_MIN && max != INT64_MAX; }
};

// Bounds every value that the op can give. Subtraction is left to the caller.
Interval ApplyToIntervals(gt_dim_op op, Interval left, Interval right);

// The divisor is not 0, and the quotient does not overflow.
constexpr int64_t FloorDivide(int64_t a, int64_t b) {
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
constexpr int64_t FloorModulo(int64_t a, int64_t b) {
  return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);
}

}  // namespace geartrain

#endif  // CORE_IR_INTERVAL_H_
