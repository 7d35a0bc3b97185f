// The steps that send messages between single ranks: send, receive and all_to_all.

#ifndef GEARTRAIN_API_RANKS_TRANSFERS_H_
#define GEARTRAIN_API_RANKS_TRANSFERS_H_

#include "api/ranks/world.h"
#include "core/ir/graph.h"
#include "core/plugin/device.h"

namespace geartrain {

// It leaves its request in the workspace, as any collective's does.
Kernel TransferKernel(const Node& node, Group group, World* world);

}  // namespace geartrain

#endif  // GEARTRAIN_API_RANKS_TRANSFERS_H_
