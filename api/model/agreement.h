// What the ranks settle while they load a model together, so that none can hang or drift later.
// Each function is for the work of a team of all ranks.
#ifndef API_MODEL_AGREEMENT_H_
#define API_MODEL_AGREEMENT_H_

#include <vector>

#include "absl/status/status.h"
#include "api/compile/compiler.h"
#include "api/config/config.h"
#include "api/model/training_state.h"
#include "api/ranks/team.h"
#include "core/ir/graph.h"

namespace geartrain {

absl::Status CompareImports(Team& everyone, const Config& config, const Graph& graph);

// Compares the collectives of each stage's prepared graph, and opens their channels, those of the
// state's cuts, and that of the ranks that run each call together.
absl::Status OpenChannels(Team& everyone, const Compiler& compiler, const Graph& graph,
                          const std::vector<StateSpec>& specs);

// Ranks that hold the same piece of a state must start with the same values.
absl::Status CompareReplicas(Team& everyone, const std::vector<StateSpec>& specs,
                             const State& state);

}  // namespace geartrain

#endif  // API_MODEL_AGREEMENT_H_
