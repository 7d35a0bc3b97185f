// The memory planner. A call keeps its intermediate values in one block, the arena. Each is live
// from the step that writes it to the last that reads it, and two that are never live together may
// share bytes. This file chooses the offsets, arena.h applies them to a plan, and overlap_check.h
// checks the result by other means.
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
