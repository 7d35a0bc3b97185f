// Softmax of one row, for the op of that name and for attention.
#ifndef BACKENDS_REFERENCE_SOFTMAX_H_
#define BACKENDS_REFERENCE_SOFTMAX_H_

#include <cmath>
#include <span>

#include "backends/reference/lanes.h"

namespace geartrain::reference {

inline void SoftmaxInPlace(std::span<double> row, bool log) {
  double peak = -kInfinity;
  for (const double x : row) peak = Max(peak, x);
  double sum = 0;
  for (double& x : row) {
    const double weight = std::exp(x - peak);
    sum += weight;
    x = log ? x - peak : weight;
  }
  const double log_sum = std::log(sum);
  for (double& x : row) x = log ? x - log_sum : x / sum;
}

}  // namespace geartrain::reference

#endif  // BACKENDS_REFERENCE_SOFTMAX_H_
