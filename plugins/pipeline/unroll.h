// Builds this rank's whole step from the forward and backward pass of one microbatch.

#ifndef GEARTRAIN_PLUGINS_PIPELINE_UNROLL_H_
#define GEARTRAIN_PLUGINS_PIPELINE_UNROLL_H_

#include "geartrain/sdk/context.h"

namespace geartrain::pipeline {

// It leaves the loss, and the gradients of the weights that this rank holds. Throws a Refusal.
void Unroll(sdk::Graph graph, sdk::Context context, int64_t stages_each, int64_t microbatches);

// Gives each stage that holds a weight the sum of all their gradients.
void SumTiedGradients(sdk::Graph graph, sdk::Context context);

}  // namespace geartrain::pipeline

#endif  // GEARTRAIN_PLUGINS_PIPELINE_UNROLL_H_
