// Host memory for weights and arenas.
#ifndef CORE_BASE_MEMORY_H_
#define CORE_BASE_MEMORY_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"

namespace geartrain {

inline constexpr size_t kAlignment = 64;
inline constexpr size_t kHugePageBytes = size_t{2} << 20;
// Kernels may read this far past the end of a block that the core allocated.
inline constexpr size_t kSlackBytes = 64;
// No tensor or block is larger, which leaves room to add many such sizes without overflow.
inline constexpr size_t kMaxBytes = size_t{1} << 56;

constexpr size_t AlignUp(size_t bytes, size_t alignment = kAlignment) {
  return (bytes + alignment - 1) / alignment * alignment;
}

// A share in some bytes, which are freed with the last share.
struct Block {
  std::shared_ptr<std::byte> bytes;
  size_t size = 0;

  std::byte* data() const { return bytes.get(); }
  explicit operator bool() const { return bytes != nullptr; }
};

absl::Status OutOfMemoryError(size_t bytes);

// Aligned and not cleared. From kHugePageBytes up, the block lies on huge pages.
absl::StatusOr<Block> AllocateBlock(size_t bytes);

// Drops the pages of a read-only file mapping from this process. They return when they are read.
void EvictMappedPages(const std::byte* data, size_t bytes);

// Allocates weights that will be freed at about the same time. Streaming weights through small
// pages is bound by TLB misses, so all but the smallest and largest share slabs of huge pages.
class WeightAllocator {
 public:
  absl::StatusOr<Block> Allocate(size_t bytes);

 private:
  Block slab_;
  size_t used_ = 0;
};

}  // namespace geartrain

#endif  // CORE_BASE_MEMORY_H_
