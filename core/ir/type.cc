#include "core/ir/type.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "core/base/memory.h"
#include "core/base/status.h"

namespace geartrain {

bool Type::fixed() const {
  return std::ranges::all_of(shape, [](Dim size) { return size.fixed(); });
}

Type Type::Substitute(const Bindings& bindings) const {
  Type bound = *this;
  for (gt_dim& size : bound.shape) size = Dim(size).Substitute(bindings).raw();
  return bound;
}

size_t Type::bytes() const {
  size_t total = gt_dtype_size(dtype);
  for (const gt_dim size : shape) total *= size;
  return total;
}

std::string Type::text(std::string_view separator) const {
  return absl::StrCat(ShortName(dtype), ShapeText(shape, separator));
}

absl::Status CheckType(const Type& type) {
  size_t bytes = gt_dtype_size(type.dtype);
  GT_REQUIRE(bytes > 0, type.dtype, " is not a dtype");
  GT_REQUIRE(type.shape.size() <= GT_MAX_RANK, "rank ", type.shape.size(),
             " is above the limit of ", GT_MAX_RANK);
  for (const Dim size : type.shape) {
    GT_REQUIRE(size.valid(), "a size overflows, divides by zero or is too complex in ",
               type.text());
    GT_REQUIRE(size.bounds().max >= 0, "a size is negative in ", type.text());
    // Empty axes count as 1, so that strides cannot overflow either.
    if (!size.fixed() || size == 0) continue;
    GT_REQUIRE(!__builtin_mul_overflow(bytes, size.raw(), &bytes) && bytes <= kMaxBytes,
               type.text(), " is too large");
  }
  return absl::OkStatus();
}

bool MayEqual(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](Dim x, Dim y) { return MayEqual(x, y); });
}

bool MayEqual(const Type& a, const Type& b) {
  return a.dtype == b.dtype && MayEqual(a.shape, b.shape);
}

Dim ElementCount(absl::Span<const gt_dim> shape) {
  Dim count = 1;
  for (const Dim size : shape) count = count * size;
  return count;
}

std::string ShapeText(absl::Span<const gt_dim> shape, std::string_view separator) {
  const auto append = [](std::string* text, Dim size) { *text += size.text(); };
  return absl::StrCat("[", absl::StrJoin(shape, separator, append), "]");
}

}  // namespace geartrain
