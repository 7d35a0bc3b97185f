// Memory for weights and arenas.
#ifndef CORE_BASE_MEMORY_H_
#define CORE_BASE_MEMORY_H_

#include <cstddef>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "geartrain/plugin_abi.h"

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

class DeviceMemory;

// A share in some bytes, which are freed with the last share.
struct Block {
  std::shared_ptr<std::byte> bytes;
  size_t size = 0;
  // Null on the host. Otherwise the bytes keep it alive, and only it can read them.
  DeviceMemory* device = nullptr;

  // Bytes that someone else keeps alive.
  static Block Lend(void* data, size_t size, DeviceMemory* device = nullptr) {
    return {{std::shared_ptr<void>(), static_cast<std::byte*>(data)}, size, device};
  }

  std::byte* data() const { return bytes.get(); }
  explicit operator bool() const { return bytes != nullptr; }
};

// Thread-safe. Each call has ended when it returns.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;
  virtual absl::StatusOr<Block> Allocate(size_t bytes) = 0;
  virtual absl::Status Copy(gt_copy kind, void* to, const void* from, size_t bytes) = 0;
  virtual absl::Status Clear(const Block& block) = 0;
};

// These work wherever a block is.

// The block itself, or else a copy.
absl::StatusOr<Block> OnHost(const Block& block);
// `write` fills in every byte, in host memory.
absl::Status Overwrite(const Block& block, absl::FunctionRef<absl::Status(std::byte*)> write);
// The blocks have one size, and are not on two devices.
absl::Status CopyBlock(const Block& from, const Block& to);
absl::Status ClearBlock(const Block& block);

absl::Status OutOfMemoryError(size_t bytes);

// Aligned and not cleared. From kHugePageBytes up, the block lies on huge pages.
absl::StatusOr<Block> AllocateBlock(size_t bytes);

// Drops the pages of a read-only file mapping from this process. They return when they are read.
void EvictMappedPages(const std::byte* data, size_t bytes);

// Allocates weights that will be freed at about the same time. Streaming weights through small
// pages is bound by TLB misses, so all but the smallest and largest share slabs of huge pages.
class WeightAllocator {
 public:
  // A slab's last huge page is partly unused, so the first `unshared_bytes` may go without slabs.
  explicit WeightAllocator(DeviceMemory* device = nullptr, size_t unshared_bytes = 0)
      : device_(device), unshared_bytes_(unshared_bytes) {}

  DeviceMemory* device() const { return device_; }
  absl::StatusOr<Block> Allocate(size_t bytes);

 private:
  DeviceMemory* device_;
  size_t unshared_bytes_;
  Block slab_;
  size_t used_ = 0;
};

}  // namespace geartrain

#endif  // CORE_BASE_MEMORY_H_
