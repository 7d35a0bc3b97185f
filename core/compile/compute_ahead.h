// Computes a fusion without operands while its plan is made.
#ifndef CORE_COMPILE_COMPUTE_AHEAD_H_
#define CORE_COMPILE_COMPUTE_AHEAD_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/compile/target.h"

namespace geartrain {

// Gives a buffer for each result. It runs on the fallback, as the folding of constants does.
absl::StatusOr<std::vector<BufferRef>> ComputeAhead(const Node& fusion, Target& target);

}  // namespace geartrain

#endif  // CORE_COMPILE_COMPUTE_AHEAD_H_
