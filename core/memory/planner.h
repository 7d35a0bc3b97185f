// Gives offsets in one arena to buffers whose lifetimes are all known.
#ifndef CORE_MEMORY_PLANNER_H_
#define CORE_MEMORY_PLANNER_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace geartrain {

// A buffer that is live from step `first` to step `last`, both included.
struct Lifetime {
  size_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
};

// Sizes count as rounded up to kAlignment.
struct ArenaLayout {
  std::vector<size_t> offsets;
  size_t bytes = 0;
  // The largest sum of live bytes at any step.
  size_t lower_bound_bytes = 0;
};

absl::StatusOr<ArenaLayout> PlanArena(absl::Span<const Lifetime> buffers);

}  // namespace geartrain

#endif  // CORE_MEMORY_PLANNER_H_
