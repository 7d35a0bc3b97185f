// Keeps the caches of a model that is loaded to run in bfloat16.
#ifndef PLUGINS_PRECISION_CACHES_H_
#define PLUGINS_PRECISION_CACHES_H_

#include "absl/status/status.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::precision {

// A cache is a float32 state whose elements are only replaced or moved about, and only read as keys
// or values of attention, or as factors of products. What is written into it is rounded, and each
// reader gets it widened again. Unless `factors_are_rounded`, that must cost no copy, which leaves
// the caches that one attention reads at a time.
absl::Status NarrowCaches(sdk::Graph graph, bool factors_are_rounded);

}  // namespace geartrain::precision

#endif  // PLUGINS_PRECISION_CACHES_H_
