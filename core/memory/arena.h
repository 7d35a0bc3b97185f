// Lays a plan's tensors out in its arena.
#ifndef CORE_MEMORY_ARENA_H_
#define CORE_MEMORY_ARENA_H_

#include "absl/status/status.h"
#include "core/runtime/plan.h"

namespace geartrain {

// Gives an offset to every tensor, and to every location in the arena.
absl::Status LayOutArena(Plan& plan, bool poison);

}  // namespace geartrain

#endif  // CORE_MEMORY_ARENA_H_
