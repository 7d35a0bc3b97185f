// Recognizes the 8-bit codes of a model that was quantized before it came here.
#ifndef PLUGINS_SIMPLIFY_CODES_H_
#define PLUGINS_SIMPLIFY_CODES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "plugins/simplify/match.h"

namespace geartrain::simplify {

inline bool IsByte(gt_dtype dtype) { return dtype == GT_I8 || dtype == GT_U8; }

// Whether the node converts quantized weights: bytes that go on to be scaled.
bool WidensCodes(Node node);

// (codes - zero) * scale, seen through some views. `zero` and `scale` may be null.
struct Dequantized {
  // Passes over changes of precision.
  static std::optional<Dequantized> Of(Value x);

  Value codes;  // In the order of `shape`, though perhaps reshaped.
  Value zero;
  Value scale;
  Shape shape;              // That against which these two broadcast.
  std::vector<Node> views;  // From the first that applies.
};

// The constant that x repeats or widens, or null.
Value ConstantBehind(Value x);

// A constant weight as rows that are cut into groups, in the format of kit/quantized.h.
struct CodedRows {
  // `by_columns` takes the codes as a matrix whose columns are the rows. Empty unless all of the
  // weight is constant and finite, and its groups run along the rows.
  static std::optional<CodedRows> Of(const Dequantized& weight, int64_t rows, bool by_columns,
                                     int64_t fewest_bits);

  int64_t rows = 0;
  int64_t depth = 0;
  int64_t groups = 0;  // Of one row.
  int64_t bits = 8;
  std::vector<uint8_t> codes;
  std::vector<double> scales;
  // What each group's weights have more than their codes say, since codes have no zero point.
  // Empty where that is nothing.
  std::vector<double> offsets;
  std::vector<double> sums;  // Of each row's weights, without the offsets.
};

}  // namespace geartrain::simplify

#endif  // PLUGINS_SIMPLIFY_CODES_H_
