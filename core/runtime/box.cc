#include "core/runtime/box.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/ir/type.h"
#include "core/runtime/tensor.h"
#include "geartrain/kit/elements.h"

namespace geartrain {
namespace {

double Representable(gt_dtype dtype, double number) {
  if (IsFloat(dtype)) return number;
  if (std::isnan(number)) return 0;
  if (dtype == GT_BOOL) return number != 0 ? 1 : 0;
  const double above = static_cast<double>(sdk::HighestInteger(dtype)) + 1;
  return std::clamp(std::trunc(number), static_cast<double>(sdk::LowestInteger(dtype)),
                    std::floor(std::nextafter(above, 0)));
}

}  // namespace

Box::Box(const gt_tensor& tensor)
    : data_(static_cast<std::byte*>(tensor.data)),
      dtype_(tensor.dtype),
      element_bytes_(static_cast<int64_t>(gt_dtype_size(tensor.dtype))),
      rank_(tensor.rank) {
  // Nothing is known of an empty tensor's address and strides.
  int64_t packed = IsEmpty(tensor) ? 0 : 1;
  for (int axis = rank_ - 1; axis >= 0; packed *= sizes_[axis--]) {
    sizes_[axis] = tensor.shape[axis];
    const bool strided = tensor.strides != nullptr && packed != 0 && sizes_[axis] > 1;
    strides_[axis] = strided ? tensor.strides[axis] : packed;
  }
}

Box& Box::Narrow(int axis, int64_t start, int64_t size) {
  if (size > 0) data_ += start * strides_[axis] * element_bytes_;
  sizes_[axis] = size;
  return *this;
}

Box& Box::Trim(absl::Span<const int64_t> sizes) {
  std::ranges::copy(sizes, sizes_.begin());
  return *this;
}

Box& Box::Repeat(int axis, int64_t size) {
  sizes_[axis] = size;
  strides_[axis] = 0;
  return *this;
}

gt_tensor Box::tensor() const {
  return {.data = data_,
          .shape = sizes_.data(),
          .strides = strides_.data(),
          .dtype = dtype_,
          .rank = rank_};
}

void Box::CopyAxes(int axis, const Box& source, const std::byte* from, std::byte* to) const {
  if (axis == rank_) {
    std::memcpy(to, from, element_bytes_);
    return;
  }
  if (axis == rank_ - 1 && strides_[axis] == 1 && source.strides_[axis] == 1) {
    std::memcpy(to, from, sizes_[axis] * element_bytes_);
    return;
  }
  for (int64_t i = 0; i < sizes_[axis]; ++i) {
    CopyAxes(axis + 1, source, from + i * source.strides_[axis] * element_bytes_,
             to + i * strides_[axis] * element_bytes_);
  }
}

void Box::CopyFrom(const Box& source) const {
  if (!IsEmpty(tensor())) CopyAxes(0, source, source.data_, data_);
}

void Box::Fill(double number) const {
  if (IsEmpty(tensor())) return;
  // One row is filled an element at a time, and the others are copies of it.
  Box row = *this;
  for (int axis = 0; axis + 1 < rank_; ++axis) row.Narrow(axis, 0, 1);
  alignas(double) std::array<std::byte, sizeof(double)> element = {};
  StoreFromDouble(dtype_, Representable(dtype_, number), element.data());
  Box repeated = row;
  repeated.data_ = element.data();
  repeated.strides_ = {};
  row.CopyFrom(repeated);
  for (int axis = rank_ - 2; axis >= 0; --axis) {
    Box(row).Narrow(axis, 1, sizes_[axis] - 1).CopyFrom(Box(row).Repeat(axis, sizes_[axis] - 1));
    row.sizes_[axis] = sizes_[axis];
  }
}

void FillOutside(const Box& whole, absl::Span<const int64_t> corner, double number) {
  Box inside = whole;
  for (int axis = 0; axis < std::ssize(corner); ++axis) {
    const int64_t size = whole.tensor().shape[axis];
    Box(inside).Narrow(axis, corner[axis], size - corner[axis]).Fill(number);
    inside.Narrow(axis, 0, corner[axis]);
  }
}

}  // namespace geartrain
