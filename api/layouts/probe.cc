#include "api/layouts/probe.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <string_view>
#include <vector>

#include "api/memory/profile.h"
#include "api/model/analysis.h"
#include "api/records/records.h"
#include "core/base/status.h"
#include "nlohmann/json.hpp"

namespace geartrain {
namespace {

void CountSteps(const Plan& plan, Probe& probe) {
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const StepInfo& info = plan.step_infos[i];
    if (info.communicates) {
      probe.collectives += info.end > 0 ? 1 : 0;
      continue;
    }
    const bool updates = SourceValue(info.source, "category") == std::string_view("optimizer");
    Work& work = updates ? probe.update : probe.passes;
    work.flops += plan.steps[i].kernel.flops();
    work.bytes += static_cast<double>(info.bytes);
  }
  for (const auto& [op, bytes] : plan.bytes_sent) probe.sent[op] += static_cast<double>(bytes);
}

absl::Status CountMemory(const Graph& graph, const Plan& plan, Probe& probe) {
  GT_ASSIGN_OR_RETURN(const auto gradients, ReadRecords<record::Gradient>(graph));
  std::set<std::string> trained;
  for (const record::Gradient& gradient : gradients) trained.insert(gradient.weight);
  const PlanProfile profile = ProfileOf(plan);
  for (const ProfileWeight& weight : profile.weights) {
    const auto bytes = static_cast<double>(weight.bytes);
    (weight.category == "weights" ? probe.weights : probe.optimizer_state) += bytes;
    if (trained.contains(weight.name)) probe.gradients += bytes;
    probe.largest_weight = std::max(probe.largest_weight, bytes);
  }
  std::vector<double> changes(profile.steps.size() + 1);
  for (const ProfileTensor& tensor : profile.tensors) {
    if (tensor.category != "activations") continue;
    changes[tensor.first] += static_cast<double>(tensor.bytes);
    changes[tensor.last + 1] -= static_cast<double>(tensor.bytes);
  }
  probe.activations = static_cast<double>(plan.arena_bytes) - probe.gradients;
  double live = 0;
  for (const double change : changes)
    probe.activations = std::max(probe.activations, live += change);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Probe> RunProbe(const std::string& path, Options options,
                               const std::map<std::string, Shape>& shapes, const Layout& layout) {
  auto keys =
      nlohmann::json::parse(options.config_overrides.empty() ? "{}" : options.config_overrides,
                            nullptr, /*allow_exceptions=*/false);
  GT_REQUIRE(keys.is_object(), "the overrides of the configuration must be JSON here");
  options.planned_rank_count = 1;
  for (const auto& [key, size] : {std::pair("pp_size", layout.pp_size),
                                  {"cp_size", layout.cp_size},
                                  {"tp_size", layout.tp_size},
                                  {"ep_size", layout.ep_size}}) {
    if (size > 1) keys[key] = size;
    options.planned_rank_count *= static_cast<int32_t>(size);
  }
  if (layout.microbatches > 1) keys["microbatches"] = layout.microbatches;
  keys["fsdp_degree"] = 1;
  options.config_overrides = keys.dump();

  Probe probe;
  GT_RETURN_IF_ERROR(
      WithCountedPlan(path, options, shapes, [&](const Graph& graph, const Plan& plan) {
        for (const PlanInput& input : std::views::reverse(plan.inputs)) {
          if (input.type.rank() > 0) probe.rows = std::max<int64_t>(input.type.shape[0], 1);
          if (input.type.rank() > 1) probe.length = input.type.shape[1];
        }
        for (const Node& node : graph) {
          if (std::string_view(node.def->name).starts_with("grouped_"))
            probe.experts = node.operands.back()->type.shape[0];
          // The gradients of tied weights do not grow with the batch.
          if (node.def->name == std::string_view("send") &&
              *SourceValue(node.source, "microbatch") == '\0')
            probe.sent["send"] -= static_cast<double>(node.operand_type(0).bytes());
        }
        CountSteps(plan, probe);
        return CountMemory(graph, plan, probe);
      }));
  return probe;
}

}  // namespace geartrain
