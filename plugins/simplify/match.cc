#include "plugins/simplify/match.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "geartrain/kit/elements.h"

namespace geartrain::simplify {
Value Unbroadcast(Value x) {
  if (!x.node().Is("broadcast")) return x;
  const Value source = x.node().operand(0);
  for (int64_t axis = -source.rank(); axis < 0; ++axis) {
    if (source.dim(axis) != 1 && source.dim(axis) != x.dim(axis)) return x;
  }
  return source;
}

Shape ShapeAtRank(Value x, int64_t rank) {
  Shape shape;
  for (int64_t axis = -rank; axis < 0; ++axis) shape.push_back(x.dim(axis));
  return shape;
}

Shape WithoutOnes(Shape shape) {
  std::erase(shape, Dim(1));
  return shape;
}

Value IfTaken(Builder& builder, Value value, sdk::Context context) {
  if (!value || context.Supports(value.node())) return value;
  std::vector<Node> unused = {value.node()};
  while (!unused.empty() && builder.status().ok()) {
    const Node node = unused.back();
    unused.pop_back();
    const std::vector<Value> operands = node.operands();
    builder.Fail(node.Erase());
    for (const Value operand : operands) {
      if (operand.use_count() == 0 && std::ranges::count(unused, operand.node()) == 0)
        unused.push_back(operand.node());
    }
  }
  return {};
}

Elements::Elements(Value constant)
    : dtype_(constant.dtype()),
      size_(constant.element_count()),
      data_(size_ == 0 ? nullptr
                       : static_cast<const std::byte*>(constant.node().GetBuffer("data").data())) {}

double Elements::operator[](int64_t index) const {
  return LoadAsDouble(dtype_, data_ + index * gt_dtype_size(dtype_));
}

bool Elements::Repeat(int64_t model, int64_t first, int64_t count) const {
  if (count == 0) return true;
  const size_t bytes = gt_dtype_size(dtype_);
  const std::byte* run = data_ + first * bytes;
  // A run is uniform if it equals itself shifted by one element.
  return std::memcmp(data_ + model * bytes, run, bytes) == 0 &&
         std::memcmp(run, run + bytes, (count - 1) * bytes) == 0;
}

std::optional<double> ScalarValue(Value x) {
  if (!IsConstant(x) || x.element_count() != 1) return std::nullopt;
  return Elements(x)[0];
}

std::optional<Range> MatchRange(Value x) {
  if (!IsConstant(x) || x.dtype() != GT_I64 || x.element_count() == 0 ||
      WithoutOnes(x.shape()).size() > 1) {
    return std::nullopt;
  }
  const auto* values = reinterpret_cast<const int64_t*>(Elements(x).data());
  Range range = {values[0], x.element_count(), -1};
  if (range.start > INT64_MAX - range.count) return std::nullopt;
  for (int64_t i = 1; i < range.count; ++i) {
    if (values[i] != range.start + i) return std::nullopt;
  }
  while (x.dim(range.axis) != range.count) --range.axis;
  return range;
}

}  // namespace geartrain::simplify
