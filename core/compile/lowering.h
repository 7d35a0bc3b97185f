// Turns a graph of fixed shapes into a plan.
#ifndef CORE_COMPILE_LOWERING_H_
#define CORE_COMPILE_LOWERING_H_

#include <memory>

#include "absl/status/statusor.h"
#include "core/compile/target.h"
#include "core/compile/weight_store.h"
#include "core/ir/graph.h"
#include "core/runtime/plan.h"

namespace geartrain {

// The plan needs nothing of the graph, and holds no borrowed bytes. If the weights are only
// counted, it must not be run.
absl::StatusOr<std::unique_ptr<Plan>> Lower(const Graph& graph, Target& target,
                                            WeightStore& weights);

}  // namespace geartrain

#endif  // CORE_COMPILE_LOWERING_H_
