#include "core/base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "core/base/status.h"

namespace geartrain {
namespace {

// From here up, blocks bypass malloc, which would hold on to them after they are freed.
constexpr size_t kMinMappedBytes = size_t{100} << 10;
// Only the pages that are used become resident, so a large slab costs address space alone.
constexpr size_t kSlabBytes = size_t{64} << 20;
// A larger weight has its own block, whose tail of small pages is then a minor part of it.
constexpr size_t kMaxCarvedBytes = size_t{16} << 20;

absl::StatusOr<Block> MapBlock(size_t bytes) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  const size_t length = AlignUp(bytes + kSlackBytes, page);
  const size_t spare = bytes >= kHugePageBytes ? kHugePageBytes : 0;
  void* mapping =
      mmap(nullptr, length + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return OutOfMemoryError(bytes);
  auto* start = static_cast<std::byte*>(mapping);
  if (spare > 0) {
    const auto address = reinterpret_cast<uintptr_t>(mapping);
    const size_t head = AlignUp(address, kHugePageBytes) - address;
    if (head > 0) munmap(start, head);
    start += head;
    munmap(start + length, spare - head);
    madvise(start, length, MADV_HUGEPAGE);  // Only a hint: small pages work too.
  }
  return Block{{start, [length](std::byte* data) { munmap(data, length); }}, bytes};
}

}  // namespace

absl::Status OutOfMemoryError(size_t bytes) {
  return absl::ResourceExhaustedError(absl::StrCat("out of memory for ", bytes, " bytes"));
}

absl::StatusOr<Block> AllocateBlock(size_t bytes) {
  if (bytes > kMaxBytes) return OutOfMemoryError(bytes);
  if (bytes >= kMinMappedBytes) return MapBlock(bytes);
  void* data = std::aligned_alloc(kAlignment, AlignUp(bytes + kSlackBytes));
  if (data == nullptr) return OutOfMemoryError(bytes);
  return Block{{static_cast<std::byte*>(data), [](std::byte* start) { std::free(start); }}, bytes};
}

absl::StatusOr<Block> OnHost(const Block& block) {
  if (block.device == nullptr) return block;
  GT_ASSIGN_OR_RETURN(Block copy, AllocateBlock(block.size));
  GT_RETURN_IF_ERROR(CopyBlock(block, copy));
  return copy;
}

absl::Status Overwrite(const Block& block, absl::FunctionRef<absl::Status(std::byte*)> write) {
  if (block.device == nullptr) return write(block.data());
  GT_ASSIGN_OR_RETURN(const Block staged, AllocateBlock(block.size));
  GT_RETURN_IF_ERROR(write(staged.data()));
  return CopyBlock(staged, block);
}

absl::Status CopyBlock(const Block& from, const Block& to) {
  if (to.device != nullptr) {
    const gt_copy kind = from.device != nullptr ? GT_COPY_ON_DEVICE : GT_COPY_TO_DEVICE;
    return to.device->Copy(kind, to.data(), from.data(), to.size);
  }
  if (from.device != nullptr)
    return from.device->Copy(GT_COPY_TO_HOST, to.data(), from.data(), to.size);
  std::memcpy(to.data(), from.data(), to.size);
  return absl::OkStatus();
}

absl::Status ClearBlock(const Block& block) {
  if (block.device != nullptr) return block.device->Clear(block);
  std::memset(block.data(), 0, block.size);
  return absl::OkStatus();
}

void EvictMappedPages(const std::byte* data, size_t bytes) {
  const size_t into_page = reinterpret_cast<uintptr_t>(data) % sysconf(_SC_PAGESIZE);
  if (bytes > 0)
    madvise(const_cast<std::byte*>(data) - into_page, bytes + into_page, MADV_DONTNEED);
}

absl::StatusOr<Block> WeightAllocator::Allocate(size_t bytes) {
  if (device_ != nullptr) return device_->Allocate(bytes);
  if (bytes < kMinMappedBytes || bytes > kMaxCarvedBytes) return AllocateBlock(bytes);
  if (bytes <= unshared_bytes_) {
    unshared_bytes_ -= bytes;
    return AllocateBlock(bytes);
  }
  const size_t padded = AlignUp(bytes + kSlackBytes);
  if (padded > slab_.size - used_) {
    GT_ASSIGN_OR_RETURN(slab_, AllocateBlock(kSlabBytes));
    used_ = 0;
  }
  std::byte* start = slab_.data() + used_;
  used_ += padded;
  // A count of its own lets a weak reference tell whether this one piece is still in use.
  return Block{{start, [slab = slab_.bytes](std::byte*) mutable { slab.reset(); }}, bytes};
}

}  // namespace geartrain
