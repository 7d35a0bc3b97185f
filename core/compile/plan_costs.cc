#include "core/compile/plan_costs.h"

#include <algorithm>

#include "core/base/status.h"

namespace geartrain {

// Polling costs as much as a tiny step, so those take turns.
void ChoosePollingSteps(Plan& plan) {
  constexpr double kBytesBetweenPolls = 512 << 10;
  constexpr double kLeastBytesOfStep = 8 << 10;
  constexpr double kFlopsPerByte = 8;
  double bytes = 0;
  for (size_t i = 0; i < plan.first_final_step; ++i) {
    const StepInfo& info = plan.step_infos[i];
    Step& step = plan.steps[i];
    bytes +=
        kLeastBytesOfStep + static_cast<double>(info.bytes) + step.kernel.flops() / kFlopsPerByte;
    step.polls = bytes >= kBytesBetweenPolls || info.waits || info.communicates ||
                 info.device == &Device::ForPluginOps();
    if (step.polls) bytes = 0;
  }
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
