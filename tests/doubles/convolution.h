// Goes through every product of a convolution, for its result and its gradients alike.
#ifndef TESTS_DOUBLES_CONVOLUTION_H_
#define TESTS_DOUBLES_CONVOLUTION_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"

namespace geartrain::doubles {

using Sizes = std::vector<int64_t>;

// Strides count elements.
struct Strided {
  static Strided Packed(const Sizes& sizes);
  int64_t count() const;
  // How far its elements reach.
  int64_t span() const;
  // Of an element in row-major order.
  int64_t Offset(int64_t index) const;

  Sizes sizes;
  Sizes strides;
};

// The axes are [batch or out, channels, spatial...].
struct Convolution {
  bool IsConsistent() const;
  // Calls visit(offset in the image, in the filter, in the output).
  void ForEachProduct(absl::FunctionRef<void(int64_t, int64_t, int64_t)> visit) const;

  Strided image, filter, output;
  Sizes padding, strides, dilations;
  int64_t groups = 1;
};

}  // namespace geartrain::doubles

#endif  // TESTS_DOUBLES_CONVOLUTION_H_
