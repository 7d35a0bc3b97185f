// The type of a value: a dtype and a shape.
#ifndef CORE_IR_TYPE_H_
#define CORE_IR_TYPE_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "core/ir/dim.h"
#include "geartrain/sdk/dtype.h"

namespace geartrain {

// Raw sizes, since plugins read them in place.
using Shape = absl::InlinedVector<gt_dim, 4>;

struct Type {
  gt_dtype dtype = GT_F32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  Dim dim(int64_t axis) const { return shape[axis]; }
  bool fixed() const;
  // For a fixed type that CheckType accepts.
  size_t bytes() const;
  Type Substitute(const Bindings& bindings) const;
  // As in "f32[2, s0]".
  std::string text(std::string_view separator = ", ") const;

  friend bool operator==(const Type&, const Type&) = default;
};

// Refuses an unknown dtype, too many axes, and sizes that are invalid, negative or too large.
absl::Status CheckType(const Type& type);

bool MayEqual(const Shape& a, const Shape& b);
bool MayEqual(const Type& a, const Type& b);

Dim ElementCount(absl::Span<const gt_dim> shape);
std::string ShapeText(absl::Span<const gt_dim> shape, std::string_view separator = ", ");

using sdk::IsFloat;
// The names of the text form, as in "f32".
inline std::string_view ShortName(gt_dtype dtype) { return gt_dtype_row(dtype)->short_name; }

}  // namespace geartrain

#endif  // CORE_IR_TYPE_H_
