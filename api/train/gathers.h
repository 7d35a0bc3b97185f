// Lets a graph for whole weights run on the pieces that a trainer's ranks hold.
#ifndef API_TRAIN_GATHERS_H_
#define API_TRAIN_GATHERS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "api/model/training_state.h"
#include "core/ir/graph.h"

namespace geartrain {

// Each state whose spec has cuts becomes this rank's piece, and is joined just ahead of its first
// use. `spec_of` gives null for any other.
absl::Status GatherAheadOfUse(Graph& graph, int32_t rank,
                              absl::FunctionRef<const StateSpec*(const Node& state)> spec_of);

}  // namespace geartrain

#endif  // API_TRAIN_GATHERS_H_
