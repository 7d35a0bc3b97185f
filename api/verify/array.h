// Computed values, and whether two of them agree.
#ifndef API_VERIFY_ARRAY_H_
#define API_VERIFY_ARRAY_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/memory.h"
#include "core/ir/type.h"
#include "geartrain/geartrain.h"

namespace geartrain {

// Packed, and of a fixed type. Copies share their bytes.
struct Array {
  static absl::StatusOr<Array> Allocate(const Type& type);
  static absl::StatusOr<Array> CopyOf(const gt_tensor& tensor);

  // Valid while this object lives.
  gt_tensor View() const;

  Type type;
  Block block;
};
using Arrays = std::vector<Array>;

// Says where `got` first differs from `want`, if it does. Floats may be off by
// tolerance * (|want| + the median of the |want| that are not 0); all else must be equal.
std::optional<std::string> Difference(const Array& got, const Array& want, double tolerance);

// How far an array is from another of its type, as a whole. For floats, it is the norm of their
// difference over that of `want`, and infinite unless they agree on what is not finite. For the
// rest, it is the share of the elements that differ.
double Distance(const Array& got, const Array& want);

}  // namespace geartrain

#endif  // API_VERIFY_ARRAY_H_
