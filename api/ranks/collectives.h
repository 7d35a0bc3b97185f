// The collectives of a graph: their order, and the steps that run them.
#ifndef API_RANKS_COLLECTIVES_H_
#define API_RANKS_COLLECTIVES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "api/ranks/world.h"
#include "core/ir/graph.h"
#include "core/plugin/device.h"

namespace geartrain {

Channel ChannelOf(const Node& collective);

// Settles the order of the collectives as they now stand, and gives their number.
absl::StatusOr<int64_t> NumberCollectives(Graph& graph, int32_t rank_count);
// Refuses a schedule that could deadlock with another rank's, which may be for other sizes.
absl::Status CheckCollectiveOrder(const Graph& graph, int64_t count);

// For PlanOptions. `world` is null in a plan that is never run, and `device` on the host.
Kernel StartKernel(const Node& collective, World* world, Accelerator* device);
Kernel WaitKernel(World* world, Accelerator* device);

}  // namespace geartrain

#endif  // API_RANKS_COLLECTIVES_H_
