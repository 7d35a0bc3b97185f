// Memory that one call leaves to the next.
#ifndef CORE_RUNTIME_SCRATCH_H_
#define CORE_RUNTIME_SCRATCH_H_

#include <cstddef>

#include "absl/status/status.h"
#include "core/base/memory.h"

namespace geartrain {

class Scratch {
 public:
  // What it takes to hold this many bytes. `device` is null for the host, here and below.
  static size_t Footprint(size_t bytes, const DeviceMemory* device);

  // Makes it at least this large. Its contents are not kept.
  absl::Status Grow(size_t bytes, DeviceMemory* device = nullptr);
  // Frees it if it is much larger than anything asked of it since the last time. A device's memory
  // is slow to get back, so there the latest request always counts.
  void Trim();

  std::byte* data() const { return block_.data(); }
  size_t size() const { return block_.size; }

 private:
  Block block_;
  size_t latest_ = 0;
  size_t peak_ = 0;
};

}  // namespace geartrain

#endif  // CORE_RUNTIME_SCRATCH_H_
