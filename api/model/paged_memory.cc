#include "api/model/paged_memory.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

// Whether an entry of /proc/self/pagemap shows a page that is the process's own. Unlike mincore, it
// also shows those in swap.
bool IsOwnPage(uint64_t entry) {
  constexpr uint64_t kPresent = uint64_t{1} << 63;
  constexpr uint64_t kSwapped = uint64_t{1} << 62;
  constexpr uint64_t kOfFile = uint64_t{1} << 61;
  return (entry & (kPresent | kSwapped)) != 0 && (entry & kOfFile) == 0;
}

// For each page, whether it may have been written. All may where the kernel does not tell, as in
// some sandboxes and after a change of user.
std::vector<bool> MayBeWritten(const Block& memory) {
  std::vector<bool> written(memory.size / PageBytes(), true);
  std::vector<uint64_t> entries(written.size(), 1);
  const int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  if (pagemap < 0) return written;
  const absl::Cleanup closer = [pagemap] { close(pagemap); };
  const auto read_entries = [&](const void* start, size_t count) {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(start) / PageBytes() * sizeof(uint64_t);
    const size_t bytes = count * sizeof(uint64_t);
    return std::cmp_equal(pread(pagemap, entries.data(), bytes, static_cast<off_t>(offset)), bytes);
  };
  // The list itself has just been written, and an emulator's file may not know that.
  if (!read_entries(entries.data(), 1) || !IsOwnPage(entries[0]) ||
      !read_entries(memory.data(), entries.size())) {
    return written;
  }
  for (size_t page = 0; page < entries.size(); ++page) written[page] = IsOwnPage(entries[page]);
  return written;
}

}  // namespace

absl::StatusOr<PagedMemory> PagedMemory::Create(size_t bytes,
                                                std::shared_ptr<const FrozenPages> start) {
  if (bytes > kMaxBytes) return OutOfMemoryError(bytes);
  if (start == nullptr) start = std::make_shared<FrozenPages>();
  GT_ASSIGN_OR_RETURN(Block block, start->Map(AlignUp(bytes, PageBytes())));
  return PagedMemory(std::move(block), std::move(start));
}

std::vector<PageRun> PagedMemory::ChangedPages() const {
  const std::vector<bool> written = MayBeWritten(block_);
  std::vector<PageRun> runs;
  for (size_t page = 0; page < written.size(); ++page) {
    const size_t offset = page * PageBytes();
    if (!written[page] || frozen_->Holds(offset, block_.data() + offset)) continue;
    if (runs.empty() || runs.back().end != offset) runs.push_back({offset, offset});
    runs.back().end += PageBytes();
  }
  return runs;
}

std::optional<PagedMemory> PagedMemory::Frozen(size_t fewest_bytes) const {
  const std::vector<PageRun> changed = ChangedPages();
  size_t bytes = 0;
  for (const PageRun& run : changed) bytes += run.bytes();
  if (bytes < fewest_bytes) return std::nullopt;
  std::shared_ptr<const FrozenPages> frozen = frozen_->With(changed, block_.data());
  if (frozen == nullptr) return std::nullopt;
  absl::StatusOr<PagedMemory> memory = Create(block_.size, std::move(frozen));
  return memory.ok() ? std::optional(*std::move(memory)) : std::nullopt;
}

absl::StatusOr<PagedMemory> PagedMemory::Copy() const {
  GT_ASSIGN_OR_RETURN(PagedMemory copy, Create(block_.size, frozen_));
  for (const PageRun& run : ChangedPages())
    std::memcpy(copy.block_.data() + run.begin, block_.data() + run.begin, run.bytes());
  return copy;
}

}  // namespace geartrain
