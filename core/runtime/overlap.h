// Finds memory that a tensor which is to be written shares with itself or with another.
#ifndef CORE_RUNTIME_OVERLAP_H_
#define CORE_RUNTIME_OVERLAP_H_

#include <cstddef>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "geartrain/types.h"

namespace geartrain {

// Places in a list of tensors. They are the same where two elements of one tensor share a byte.
struct SharedMemory {
  size_t written;
  size_t other;
};

// The tensors that have elements must have sane strides. This sorts their extents, and only looks
// at the elements, once each, of those that are interleaved.
std::optional<SharedMemory> FindSharedMemory(absl::Span<const gt_tensor> tensors,
                                             absl::FunctionRef<bool(size_t)> is_written);

}  // namespace geartrain

#endif  // CORE_RUNTIME_OVERLAP_H_
