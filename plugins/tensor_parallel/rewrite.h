// Builds this rank's part of the chosen nodes.
//
// A value that every rank has also has its whole gradient on every rank. `fan_out` keeps that true
// where such a value enters a region, and `detach` where a collective's result leaves it.
#ifndef PLUGINS_TENSOR_PARALLEL_REWRITE_H_
#define PLUGINS_TENSOR_PARALLEL_REWRITE_H_

#include <vector>

#include "geartrain/sdk/context.h"
#include "plugins/tensor_parallel/regions.h"

namespace geartrain::tensor_parallel {

// Throws a Refusal.
void Rewrite(sdk::Graph graph, sdk::Context context, const Choice& choice);

}  // namespace geartrain::tensor_parallel

#endif  // PLUGINS_TENSOR_PARALLEL_REWRITE_H_
