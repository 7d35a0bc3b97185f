// The safetensors format: a length, a JSON header, then the tensors' bytes.
#ifndef SDK_FORMATS_SAFETENSORS_H_
#define SDK_FORMATS_SAFETENSORS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "geartrain/types.h"

namespace geartrain {

struct StoredTensor {
  std::string name;
  gt_dtype dtype = GT_F32;
  std::vector<int64_t> shape;
  std::string_view bytes;  // Borrowed, and not necessarily aligned.
};

// Refuses negative sizes, too many axes, and a total that overflows.
absl::StatusOr<size_t> ByteSize(gt_dtype dtype, const std::vector<int64_t>& shape);
// Refuses bytes that do not fill the shape exactly.
absl::Status CheckSize(const StoredTensor& tensor);

bool LooksLikeSafetensors(std::string_view file);
absl::StatusOr<std::vector<StoredTensor>> ParseSafetensors(std::string_view file);
// The others are not looked at, so they may have any type.
absl::StatusOr<std::vector<StoredTensor>> ParseSafetensors(
    std::string_view file, absl::FunctionRef<bool(const std::string& name)> is_wanted);

// What precedes the bytes of these tensors, which follow in the same order. Only their types count.
std::string SafetensorsHeader(const std::vector<StoredTensor>& tensors);

}  // namespace geartrain

#endif  // SDK_FORMATS_SAFETENSORS_H_
