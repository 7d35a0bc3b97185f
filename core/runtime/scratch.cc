#include "core/runtime/scratch.h"

#include <algorithm>

#include "core/base/status.h"

namespace geartrain {

// Whole huge pages, or the end of an arena would lie on small ones.
size_t Scratch::Footprint(size_t bytes, const DeviceMemory* device) {
  return device == nullptr && bytes >= kHugePageBytes / 2 ? AlignUp(bytes, kHugePageBytes) : bytes;
}

absl::Status Scratch::Grow(size_t bytes, DeviceMemory* device) {
  latest_ = bytes;
  peak_ = std::max(peak_, bytes);
  if (block_ && block_.size >= bytes) return absl::OkStatus();
  block_ = {};
  GT_ASSIGN_OR_RETURN(block_, device != nullptr ? device->Allocate(bytes)
                                                : AllocateBlock(Footprint(bytes, nullptr)));
  return absl::OkStatus();
}

void Scratch::Trim() {
  const size_t needed = block_.device != nullptr ? std::max(peak_, latest_) : peak_;
  if (block_.size > 2 * Footprint(needed, block_.device)) block_ = {};
  peak_ = 0;
}

}  // namespace geartrain
