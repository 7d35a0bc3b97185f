#include "api/verify/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"
#include "geartrain/kit/elements.h"

namespace geartrain {
namespace {

// A number this large that comes through unchanged is a mask's, and would hide every error.
constexpr double kLeastMask = 1e4;

size_t Count(const Array& array) { return array.type.bytes() / gt_dtype_size(array.type.dtype); }

const std::byte* Element(const Array& array, size_t index) {
  return array.block.data() + index * gt_dtype_size(array.type.dtype);
}

double Number(const Array& array, size_t index) {
  return LoadAsDouble(array.type.dtype, Element(array, index));
}

std::string ElementText(const Array& array, size_t index) {
  if (IsFloat(array.type.dtype)) return absl::StrFormat("%.10g", Number(array, index));
  return IntegerText(array.type.dtype, Element(array, index));
}

// An element near zero is the difference of larger ones, and has their rounding errors. A mean
// would let one huge element, as in a mask, hide every fault.
double TypicalMagnitude(const Array& array) {
  std::vector<double> magnitudes;
  for (size_t i = 0, count = Count(array); i < count; ++i) {
    const double magnitude = std::abs(Number(array, i));
    if (magnitude > 0 && std::isfinite(magnitude)) magnitudes.push_back(magnitude);
  }
  if (magnitudes.empty()) return 1;
  const auto middle = magnitudes.begin() + (std::ssize(magnitudes) - 1) / 2;
  std::ranges::nth_element(magnitudes, middle);
  return *middle;
}

std::optional<size_t> FirstUnequal(const Array& got, const Array& want) {
  const size_t bytes = want.type.bytes();
  const std::byte* first = want.block.data();
  const size_t equal = std::mismatch(first, first + bytes, got.block.data()).first - first;
  if (equal == bytes) return std::nullopt;
  return equal / gt_dtype_size(want.type.dtype);
}

std::optional<size_t> FirstFar(const Array& got, const Array& want, double tolerance) {
  const double typical = TypicalMagnitude(want);
  for (size_t i = 0, count = Count(want); i < count; ++i) {
    const double x = Number(got, i);
    const double y = Number(want, i);
    const bool close = std::isfinite(y) ? std::abs(x - y) <= tolerance * (std::abs(y) + typical)
                                        : x == y || (std::isnan(x) && std::isnan(y));
    if (!close) return i;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<Array> Array::Allocate(const Type& type) {
  GT_ASSIGN_OR_RETURN(const Block block, AllocateBlock(type.bytes()));
  return Array{type, block};
}

absl::StatusOr<Array> Array::CopyOf(const gt_tensor& tensor) {
  GT_RETURN_IF_ERROR(CheckTensor(tensor));
  GT_ASSIGN_OR_RETURN(Array copy, Allocate(TypeOf(tensor)));
  if (IsEmpty(tensor)) return copy;
  CopyToPacked(tensor, copy.block.data());
  return copy;
}

gt_tensor Array::View() const { return TensorOf(type, block.data()); }

std::optional<std::string> Difference(const Array& got, const Array& want, double tolerance) {
  if (got.type != want.type) {
    return absl::StrCat("it is ", got.type.text(), " instead of ", want.type.text());
  }
  std::optional<size_t> index = FirstUnequal(got, want);
  if (index && IsFloat(want.type.dtype)) index = FirstFar(got, want, tolerance);
  if (!index) return std::nullopt;
  return absl::StrCat("element ", *index, " of ", want.type.text(), " is ",
                      ElementText(got, *index), " instead of ", ElementText(want, *index));
}

double Distance(const Array& got, const Array& want) {
  const gt_dtype dtype = want.type.dtype;
  double off = 0;
  double whole = 0;
  for (size_t i = 0, count = Count(want); i < count; ++i) {
    if (!IsFloat(dtype)) {
      off += std::memcmp(Element(got, i), Element(want, i), gt_dtype_size(dtype)) != 0 ? 1 : 0;
      ++whole;
      continue;
    }
    const double x = Number(got, i);
    const double y = Number(want, i);
    if (!std::isfinite(x) || !std::isfinite(y)) {
      if (x != y && !(std::isnan(x) && std::isnan(y))) return INFINITY;
    } else if (std::abs(y) < kLeastMask || x != y) {
      off += (x - y) * (x - y);
      whole += y * y;
    }
  }
  if (off == 0) return 0;
  return IsFloat(dtype) ? std::sqrt(off / whole) : off / whole;
}

}  // namespace geartrain
