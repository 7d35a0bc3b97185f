#include "plugins/simplify/match.h"

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

#include "Eigen/Core"

namespace geartrain::simplify {
namespace {

template <typename T>
T Read(const std::byte* data, int64_t index) {
  return reinterpret_cast<const T*>(data)[index];
}

}  // namespace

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

Elements::Elements(Value constant)
    : dtype_(constant.dtype()),
      size_(constant.element_count()),
      data_(size_ == 0 ? nullptr
                       : static_cast<const std::byte*>(constant.node().GetBuffer("data").data())) {}

double Elements::operator[](int64_t index) const {
  switch (dtype_) {
    case GT_I8:
      return Read<int8_t>(data_, index);
    case GT_I16:
      return Read<int16_t>(data_, index);
    case GT_I32:
      return Read<int32_t>(data_, index);
    case GT_I64:
      return static_cast<double>(Read<int64_t>(data_, index));
    case GT_F16:
      return static_cast<float>(Read<Eigen::half>(data_, index));
    case GT_BF16:
      return static_cast<float>(Read<Eigen::bfloat16>(data_, index));
    case GT_F32:
      return Read<float>(data_, index);
    case GT_F64:
      return Read<double>(data_, index);
    default:  // bool and uint8
      return Read<uint8_t>(data_, index);
  }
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
  const Elements elements(x);
  Range range = {Read<int64_t>(elements.data(), 0), elements.size(), -1};
  if (range.start > INT64_MAX - range.count) return std::nullopt;
  for (int64_t i = 1; i < range.count; ++i) {
    if (Read<int64_t>(elements.data(), i) != range.start + i) return std::nullopt;
  }
  while (x.dim(range.axis) != range.count) --range.axis;
  return range;
}

}  // namespace geartrain::simplify
