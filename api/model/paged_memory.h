// Contiguous memory that takes a page when it is first written, and whose copies share the pages
// that neither side changes.
#ifndef API_MODEL_PAGED_MEMORY_H_
#define API_MODEL_PAGED_MEMORY_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "api/model/frozen_pages.h"
#include "core/base/memory.h"

namespace geartrain {

// Less than this is copied as quickly as it is mapped, and is not worth a file.
inline constexpr size_t kFewestSharedBytes = size_t{256} << 10;

// Not thread-safe.
class PagedMemory {
 public:
  // `start` is null for zeros.
  static absl::StatusOr<PagedMemory> Create(size_t bytes, std::shared_ptr<const FrozenPages> start);

  const Block& block() const { return block_; }
  const std::shared_ptr<const FrozenPages>& frozen() const { return frozen_; }

  // Memory with the same contents, all of them frozen. Empty if less has changed since this
  // was frozen, or if the process cannot spare what it takes.
  std::optional<PagedMemory> Frozen(size_t fewest_bytes) const;
  // Shares the frozen pages, and copies those that have changed since.
  absl::StatusOr<PagedMemory> Copy() const;

 private:
  PagedMemory(Block block, std::shared_ptr<const FrozenPages> frozen)
      : block_(std::move(block)), frozen_(std::move(frozen)) {}

  std::vector<PageRun> ChangedPages() const;

  Block block_;
  std::shared_ptr<const FrozenPages> frozen_;
};

}  // namespace geartrain

#endif  // API_MODEL_PAGED_MEMORY_H_
