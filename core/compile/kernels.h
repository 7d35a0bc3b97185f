// Prepares the kernel of every node that becomes a step.
#ifndef CORE_COMPILE_KERNELS_H_
#define CORE_COMPILE_KERNELS_H_

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/compile/target.h"

namespace geartrain {

struct PlacedKernel {
  const Device* device;
  PreparedNode prepared;
};

using Kernels = absl::flat_hash_map<const Node*, PlacedKernel>;

// Leaves out control flow and collectives. At no time is much more resident than the weights that
// the plan ends up with.
absl::StatusOr<Kernels> PrepareKernels(const Graph& graph, Target& target, WeightStore& weights);

}  // namespace geartrain

#endif  // CORE_COMPILE_KERNELS_H_
