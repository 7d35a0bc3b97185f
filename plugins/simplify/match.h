// Questions that rules ask about values.
#ifndef PLUGINS_SIMPLIFY_MATCH_H_
#define PLUGINS_SIMPLIFY_MATCH_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/context.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::simplify {

using sdk::Builder;
using sdk::Dim;
using sdk::Ints;
using sdk::Node;
using sdk::Shape;
using sdk::Value;

inline bool IsConstant(Value x) { return x.node().Is("constant"); }

// For a value of fixed shape.
inline int64_t Bytes(Value x) {
  return x.element_count() * static_cast<int64_t>(gt_dtype_size(x.dtype()));
}

// The operand of the broadcast that gives x, or else x. A broadcast that takes two different
// expressions to be equal is left alone, because it also checks them.
Value Unbroadcast(Value x);

// x's shape with leading ones, as broadcasting to `rank` axes sees it.
Shape ShapeAtRank(Value x, int64_t rank);

Shape WithoutOnes(Shape shape);

// Gives a new value if the back end takes its node. Otherwise it erases that, and what was built
// for it alone.
Value IfTaken(Builder& builder, Value value, sdk::Context context);

// The elements of a constant.
class Elements {
 public:
  explicit Elements(Value constant);

  int64_t size() const { return size_; }
  // Rounds integers beyond 2^53.
  double operator[](int64_t index) const;
  // Whether `count` elements from `first` on have the bits of element `model`.
  bool Repeat(int64_t model, int64_t first, int64_t count) const;
  bool Uniform() const { return Repeat(0, 0, size_); }
  const std::byte* data() const { return data_; }

 private:
  gt_dtype dtype_;
  int64_t size_;
  const std::byte* data_;
};

// The number in a constant of one element.
std::optional<double> ScalarValue(Value x);

// An int64 constant that counts up in ones along a single axis.
struct Range {
  int64_t start;
  int64_t count;
  int64_t axis;  // Negative, counting from the end; meaningless where count is 1.
};
std::optional<Range> MatchRange(Value x);

}  // namespace geartrain::simplify

#endif  // PLUGINS_SIMPLIFY_MATCH_H_
