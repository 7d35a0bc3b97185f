// What a finished plan costs in time and memory, as far as the library needs to know.
#ifndef CORE_COMPILE_PLAN_COSTS_H_
#define CORE_COMPILE_PLAN_COSTS_H_

#include "absl/status/status.h"
#include "core/compile/weight_store.h"
#include "core/ir/graph.h"
#include "core/runtime/plan.h"

namespace geartrain {

// Marks the steps at which a call can be cancelled.
void ChoosePollingSteps(Plan& plan);
// Sets `shares_weights` and `gains_from_company`.
void JudgeSharing(Plan& plan);

// Adds up the bytes of the plan's own lists, and those of its results.
void CountOwnBytes(Plan& plan);

// Fills in the plan's `weight_infos`.
absl::Status ListWeights(const Graph& graph, const Device& device, const WeightStore& weights,
                         bool state_can_be_reset, Plan& plan);

}  // namespace geartrain

#endif  // CORE_COMPILE_PLAN_COSTS_H_
