// Proves that a plan never reads what it has overwritten.
#ifndef CORE_MEMORY_OVERLAP_CHECK_H_
#define CORE_MEMORY_OVERLAP_CHECK_H_

#include "absl/status/status.h"
#include "core/runtime/plan.h"

namespace geartrain {

// Replays the steps' reads and writes. It uses neither the planner nor the lifetimes that the
// planner was given, so that it shares none of their faults.
absl::Status CheckOverlaps(const Plan& plan);

}  // namespace geartrain

#endif  // CORE_MEMORY_OVERLAP_CHECK_H_
