#include "api/memory/mindspore.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "api/memory/memory_profile.pb.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

namespace pb = mindspore::profiler;

const char* TypeOf(const ProfileTensor& tensor) {
  if (tensor.category == kResultsCategory) return "GraphOutput";
  if (tensor.category == kWorkspaceCategory) return "Workspace";
  if (tensor.shared) return "Union";
  return tensor.consumed ? "Common" : "OutputOnly";
}

// MindSpore's reader needs distinct names.
std::string NodeName(const PlanProfile& plan, size_t step) {
  return absl::StrCat(plan.steps[step].op, "-op", step);
}

void WritePlan(const PlanProfile& plan, pb::GraphMemProto& graph) {
  graph.set_static_mem(static_cast<int64_t>(plan.weights_bytes));
  graph.set_fp_start(plan.fp_start.empty() ? NodeName(plan, 0) : plan.fp_start);
  graph.set_bp_end(plan.bp_end);
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const ProfileStep& step = plan.steps[i];
    pb::NodeMemProto& node = *graph.add_node_mems();
    node.set_node_name(NodeName(plan, i));
    node.set_node_id(i);
    node.mutable_input_tensor_id()->Add(step.inputs.begin(), step.inputs.end());
    node.mutable_output_tensor_id()->Add(step.outputs.begin(), step.outputs.end());
    node.mutable_workspace_tensor_id()->Add(step.workspaces.begin(), step.workspaces.end());
  }
  for (size_t i = 0; i < plan.tensors.size(); ++i) {
    const ProfileTensor& tensor = plan.tensors[i];
    pb::TensorMemProto& entry = *graph.add_tensor_mems();
    entry.set_tensor_id(i);
    entry.set_size(tensor.bytes);
    entry.set_type(TypeOf(tensor));
    entry.set_life_start(tensor.first);
    entry.set_life_end(tensor.last);
    entry.set_life_long(tensor.category == kResultsCategory ? "LifeLongGraphEnd" : "LifeLongNone");
  }
}

// The first and last step, given the ascending ids of the nodes. An end beyond them is the last.
std::optional<std::pair<size_t, size_t>> LifeOf(const pb::TensorMemProto& tensor,
                                                const std::vector<uint64_t>& ids) {
  const std::string& kind = tensor.life_long();
  const bool from_start = kind == "LifeLongGraphStart" || kind == "LifeLongGraphAll";
  const bool to_end = kind == "LifeLongGraphEnd" || kind == "LifeLongGraphAll";
  if (!from_start && !to_end && kind != "LifeLongNone") return std::nullopt;
  const size_t first =
      from_start ? 0 : std::ranges::lower_bound(ids, tensor.life_start()) - ids.begin();
  const size_t end =
      to_end ? ids.size() : std::ranges::upper_bound(ids, tensor.life_end()) - ids.begin();
  if (first >= end) return std::nullopt;
  return std::pair(first, end - 1);
}

const char* CategoryOf(const pb::TensorMemProto& tensor) {
  if (tensor.type() == "Workspace") return kWorkspaceCategory;
  return tensor.type() == "GraphOutput" ? kResultsCategory : "activations";
}

// Gives the tensors' places, by their ids.
absl::StatusOr<std::map<uint64_t, size_t>> ReadTensors(const pb::GraphMemProto& graph,
                                                       const std::vector<uint64_t>& ids,
                                                       PlanProfile& plan) {
  std::map<uint64_t, size_t> places;
  uint64_t total = plan.weights_bytes;
  for (const pb::TensorMemProto& tensor : graph.tensor_mems()) {
    GT_REQUIRE(!__builtin_add_overflow(total, tensor.size(), &total), "the sizes of graph ",
               graph.graph_id(), " overflow");
    const auto life = LifeOf(tensor, ids);
    if (!life) {
      ++plan.uncounted_tensors;
      continue;
    }
    places[tensor.tensor_id()] = plan.tensors.size();
    plan.tensors.push_back({.name = absl::StrCat("tensor_", tensor.tensor_id()),
                            .category = CategoryOf(tensor),
                            .bytes = tensor.size(),
                            .first = life->first,
                            .last = life->second,
                            .shared = tensor.type() == "Union",
                            .consumed = tensor.type() == "Common"});
  }
  return places;
}

absl::StatusOr<PlanProfile> ReadPlan(const pb::GraphMemProto& graph) {
  GT_REQUIRE(graph.static_mem() >= 0, "graph ", graph.graph_id(), " has a negative static_mem");
  PlanProfile plan = {.label = absl::StrCat("graph ", graph.graph_id()),
                      .weights_bytes = static_cast<uint64_t>(graph.static_mem()),
                      .fp_start = graph.fp_start(),
                      .bp_end = graph.bp_end()};
  std::vector<const pb::NodeMemProto*> nodes;
  for (const pb::NodeMemProto& node : graph.node_mems()) nodes.push_back(&node);
  if (nodes.empty()) nodes.push_back(&pb::NodeMemProto::default_instance());
  std::ranges::stable_sort(nodes, {}, &pb::NodeMemProto::node_id);
  std::vector<uint64_t> ids(nodes.size());
  std::ranges::transform(nodes, ids.begin(), &pb::NodeMemProto::node_id);
  GT_ASSIGN_OR_RETURN(const auto places, ReadTensors(graph, ids, plan));

  const auto known = [&](const auto& tensor_ids) {
    std::vector<size_t> list;
    for (const uint64_t id : tensor_ids) {
      if (const auto found = places.find(id); found != places.end()) list.push_back(found->second);
    }
    return list;
  };
  for (const pb::NodeMemProto* node : nodes) {
    ProfileStep& step =
        plan.steps.emplace_back(ProfileStep{.op = node->node_name(),
                                            .inputs = known(node->input_tensor_id()),
                                            .outputs = known(node->output_tensor_id()),
                                            .workspaces = known(node->workspace_tensor_id())});
    // MindSpore lists a node's outputs here again.
    if (step.workspaces == step.outputs) step.workspaces.clear();
  }
  PlanProfile arena = {.steps = std::vector<ProfileStep>(plan.steps.size()),
                       .tensors = plan.tensors};
  std::erase_if(arena.tensors,
                [](const ProfileTensor& tensor) { return tensor.category == kResultsCategory; });
  plan.lower_bound_bytes = std::ranges::max(arena.LiveBytes());
  return plan;
}

}  // namespace

absl::StatusOr<std::string> WriteMindSporeProfile(const MemoryProfile& profile) {
  pb::MemoryProto message;
  uint64_t needed = 0;
  for (const PlanProfile& plan : profile.plans) {
    pb::GraphMemProto& graph = *message.add_graph_mem();
    graph.set_graph_id(message.graph_mem_size() - 1);
    WritePlan(plan, graph);
    needed = std::max(needed, plan.total_bytes());
  }
  message.set_total_mem(profile.capacity > 0 ? profile.capacity : needed);
  std::string bytes;
  GT_REQUIRE(message.SerializeToString(&bytes), "the profile is too large for Protobuf");
  return bytes;
}

absl::StatusOr<MemoryProfile> ReadMindSporeProfile(std::string_view bytes) {
  pb::MemoryProto message;
  if (!message.ParseFromString(bytes) || message.graph_mem().empty()) {
    return absl::DataLossError("this is not a memory profile, or it is cut off or holds no graph");
  }
  MemoryProfile profile = {.capacity = message.total_mem()};
  for (const pb::GraphMemProto& graph : message.graph_mem()) {
    GT_ASSIGN_OR_RETURN(profile.plans.emplace_back(), ReadPlan(graph));
  }
  return profile;
}

}  // namespace geartrain
