// Tells the two passes of a training step apart.
#ifndef GEARTRAIN_KIT_BACKWARD_H_
#define GEARTRAIN_KIT_BACKWARD_H_

#include "geartrain/sdk/graph.h"

namespace geartrain {

// Whether the node computes or sums a gradient.
inline bool IsBackward(sdk::Node node) { return node.source().Get("category") == "gradients"; }

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_BACKWARD_H_
