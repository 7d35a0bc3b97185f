// The IR has no control flow, so both branches of a torch.cond are computed, and one is selected.
#ifndef PLUGINS_PT2_BRANCH_H_
#define PLUGINS_PT2_BRANCH_H_

#include "geartrain/kit/tensor.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::pt2 {

// Keeps the nodes after `start` from failing unless `taken`, a bool of rank 0, holds: they then get
// harmless operands, such as indices of 0. Refuses a node that may fail in another way. Nor
// does any gradient leave them unless `taken` holds.
void Disarm(sdk::Node start, Tensor taken);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_BRANCH_H_
