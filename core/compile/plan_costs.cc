#include "core/compile/plan_costs.h"

#include <algorithm>

#include "absl/types/span.h"
#include "core/base/status.h"

namespace geartrain {

// Polling costs as much as a tiny step, so those take turns.
void ChoosePollingSteps(Plan& plan) {
  constexpr double kBytesBetweenPolls = 512 << 10;
  double bytes = 0;
  for (size_t i = 0; i < plan.first_final_step; ++i) {
    const StepInfo& info = plan.step_infos[i];
    Step& step = plan.steps[i];
    bytes += plan.CostOf(i);
    step.polls = bytes >= kBytesBetweenPolls || info.waits || info.communicates ||
                 info.device == &Device::ForPluginOps();
    if (step.polls) bytes = 0;
  }
}

// Waiting pays where the weights do not stay in a cache, and most of the work is in the steps that
// share them. Work on a state is left out, since it is counted for the whole of a cache.
void JudgeSharing(Plan& plan) {
  constexpr size_t kLeastSharedBytes = size_t{2} << 20;
  if (plan.accelerator != nullptr || plan.rendezvous != nullptr) return;
  size_t shared_bytes = 0;
  double lead = 0;
  const Location* next = plan.locations.data();
  for (const Step& step : plan.steps) {
    const absl::Span<const Location> operands(next, step.operand_count);
    next += size_t{step.operand_count} + step.result_count + 1;
    if (step.kernel.shared_weights() != nullptr) {
      plan.shares_weights = true;
      shared_bytes += step.kernel.shared_bytes();
      lead += step.kernel.flops();
    } else if (std::ranges::none_of(
                   operands, [&](const Location& x) { return x.base >= plan.StateBase(0); })) {
      lead -= step.kernel.flops();
    }
  }
  // A loop may take any time.
  plan.gains_from_company = shared_bytes >= kLeastSharedBytes && lead > 0 &&
                            std::ranges::none_of(plan.step_infos, &StepInfo::waits);
}

void CountOwnBytes(Plan& plan) {
  constexpr size_t kTypicalKernelBytes = 1024;
  const auto bytes_of = [](const auto& list) { return list.capacity() * sizeof(list[0]); };
  plan.own_bytes += sizeof(plan) + plan.steps.size() * kTypicalKernelBytes + bytes_of(plan.steps) +
                    bytes_of(plan.step_infos) + bytes_of(plan.locations) + bytes_of(plan.tensors);
  for (const Type& output : plan.outputs)
    plan.results_bytes = std::min(plan.results_bytes + output.bytes(), 2 * kMaxBytes);
}

absl::Status ListWeights(const Graph& graph, const Device& device, const WeightStore& weights,
                         bool state_can_be_reset, Plan& plan) {
  plan.weight_infos = weights.infos();
  for (const Node& node : graph) {
    if (node.role() != OpRole::kState) continue;
    const std::string& name = node.String("name");
    plan.weight_infos.push_back({name, node.source, node.result_type().bytes(), /*is_state=*/true});
    if (!state_can_be_reset) continue;
    GT_ASSIGN_OR_RETURN(const bool zero, node.data().IsAllZero());
    if (!zero)
      plan.weight_infos.push_back({name + " (for resets)", node.source, node.data().size()});
  }
  for (PlanWeight& weight : plan.weight_infos)
    weight.footprint = device.Footprint(weight.footprint);
  return absl::OkStatus();
}

}  // namespace geartrain
