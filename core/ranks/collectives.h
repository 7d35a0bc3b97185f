// The collectives of a graph: their order, and the steps that run them.
#ifndef CORE_RANKS_COLLECTIVES_H_
#define CORE_RANKS_COLLECTIVES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/ir/graph.h"
#include "core/plugin/device.h"
#include "core/ranks/world.h"

namespace geartrain {

Channel ChannelOf(const Node& collective);
// What each member sends at the least, if the reduction is done in a ring.
uint64_t BytesSent(const Node& collective);
// The node at which the collective must have finished: its `wait`, or else itself.
const Node& EndOf(const Node& collective);

// Settles the order of the collectives as they now stand, and gives their number.
absl::StatusOr<int64_t> NumberCollectives(Graph& graph, int32_t rank_count);
// Refuses a schedule that could deadlock with another rank's, which may be for other sizes.
absl::Status CheckCollectiveOrder(const Graph& graph, int64_t count);

// The kernel that starts a collective keeps its request in its workspace. The one that waits takes
// that as its third operand. `world` is null in a plan that is never run, and `device` on the host.
Kernel StartKernel(const Node& collective, World* world, Accelerator* device);
Kernel WaitKernel(World* world, Accelerator* device);

}  // namespace geartrain

#endif  // CORE_RANKS_COLLECTIVES_H_
