// Prepares the kernel of every node that becomes a step.
#ifndef CORE_COMPILE_KERNELS_H_
#define CORE_COMPILE_KERNELS_H_

#include <memory>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/compile/target.h"

namespace geartrain {

struct PlacedKernel {
  const Device* device;
  PreparedNode prepared;
};

using Kernels = absl::flat_hash_map<const Node*, PlacedKernel>;

// A kernel that several plans may use.
struct SharedKernel;

struct KnownNode {
  const Device* device = nullptr;
  // Whoever changes the node's sizes resets it.
  std::weak_ptr<const SharedKernel> last;
};

// For a graph that is lowered again and again. It has every node that has a kernel of its own.
using KernelCache = absl::flat_hash_map<const Node*, KnownNode>;

// As Target::Place, but a back end that ran out of memory when it was offered the node has not
// declined it.
absl::StatusOr<const Device*> PlaceChecked(Target& target, const Node& node);

// Leaves out control flow and collectives. At no time is much more resident than the weights that
// the plan ends up with. The cache may be null, and must be if the weights are only counted.
absl::StatusOr<Kernels> PrepareKernels(const Graph& graph, Target& target, WeightStore& weights,
                                       KernelCache* cache);

}  // namespace geartrain

#endif  // CORE_COMPILE_KERNELS_H_
