// The `kind` attribute of reductions, scans and scatters.
#ifndef BACKENDS_REFERENCE_COMBINER_H_
#define BACKENDS_REFERENCE_COMBINER_H_

#include <cstdint>
#include <limits>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "backends/reference/lanes.h"
#include "geartrain/sdk/dtype.h"

namespace geartrain::reference {

template <typename Lane>
class Combiner {
 public:
  Combiner(std::string_view kind, gt_dtype dtype) {
    if (kind == "sum" || kind == "mean") {
      combine_ = Add;
    } else if (kind == "product") {
      combine_ = Mul;
      identity_ = 1;
    } else if (kind == "max") {
      combine_ = Max<Lane>;
      identity_ = Lowest(dtype);
    } else if (kind == "min") {
      combine_ = Min<Lane>;
      identity_ = Highest(dtype);
    } else {
      throw std::invalid_argument("unknown kind of reduction: " + std::string(kind));
    }
  }

  Lane identity() const { return identity_; }
  Lane operator()(Lane a, Lane b) const { return combine_(a, b); }

 private:
  static Lane Highest(gt_dtype dtype) {
    if constexpr (std::is_same_v<Lane, double>) {
      return kInfinity;
    } else {
      return static_cast<Lane>(sdk::HighestInteger(dtype));
    }
  }
  static Lane Lowest(gt_dtype dtype) {
    if constexpr (std::is_same_v<Lane, double>) {
      return -kInfinity;
    } else {
      return static_cast<Lane>(sdk::LowestInteger(dtype));
    }
  }

  Lane (*combine_)(Lane, Lane) = nullptr;
  Lane identity_ = 0;
};

}  // namespace geartrain::reference

#endif  // BACKENDS_REFERENCE_COMBINER_H_
