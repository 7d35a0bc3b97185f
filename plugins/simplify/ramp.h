// What is known of integers that count along their axes, such as positions, where the sizes are
// symbolic and so nothing can be folded.
#ifndef PLUGINS_SIMPLIFY_RAMP_H_
#define PLUGINS_SIMPLIFY_RAMP_H_

#include <cstdint>
#include <optional>

#include "plugins/simplify/match.h"

namespace geartrain::simplify {

// An int64 tensor whose element at (i, j, ...) is start + i * slopes[0] + j * slopes[1] + ...
struct Ramp {
  static std::optional<Ramp> Of(Value x);
  // Of the first operand less the second, in the shape of the node's result.
  static std::optional<Ramp> OfDifference(Node node);

  // For a tensor that has elements.
  Dim Least() const;
  Dim Most() const;
  // Negative, counting from the end. Empty unless it counts up in ones along that axis alone.
  std::optional<int64_t> CountingAxis() const;
  bool IsFlat() const;

  Shape shape;
  Dim start;
  Ints slopes;  // 0 along an axis of size 1.
};

}  // namespace geartrain::simplify

#endif  // PLUGINS_SIMPLIFY_RAMP_H_
