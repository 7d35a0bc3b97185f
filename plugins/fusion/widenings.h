// Places a training step's conversions from half precision where they cost the least memory.
#ifndef PLUGINS_FUSION_WIDENINGS_H_
#define PLUGINS_FUSION_WIDENINGS_H_

#include "absl/status/status.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::fusion {

// Spares a gradient that is wanted in float32 its way through bfloat16. Its product can then add to
// a running sum in place.
absl::Status KeepGradientsWide(sdk::Graph graph);

// Repeats each widening of the forward pass beside its users. One that can fuse it gets its own,
// and the others share one for each direction, so no float32 copy waits for the backward pass.
absl::Status WidenWhereUsed(sdk::Graph graph);

}  // namespace geartrain::fusion

#endif  // PLUGINS_FUSION_WIDENINGS_H_
