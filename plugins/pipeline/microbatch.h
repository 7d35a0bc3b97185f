// Makes the forward pass that of one microbatch, whose number is the node `microbatch`.

#ifndef GEARTRAIN_PLUGINS_PIPELINE_MICROBATCH_H_
#define GEARTRAIN_PLUGINS_PIPELINE_MICROBATCH_H_

#include "geartrain/sdk/graph.h"

namespace geartrain::pipeline {

// The outputs of all microbatches then add up to those of the batch. Throws a Refusal for a model
// of which that would not be true.
void SplitBatch(sdk::Graph graph, int64_t microbatches);

}  // namespace geartrain::pipeline

#endif  // GEARTRAIN_PLUGINS_PIPELINE_MICROBATCH_H_
