#include "core/compile/graph_template.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "core/base/logging.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

// Sizes are written into bodies too, so the copy shares none.
GraphRef CloneWithOwnBodies(const Graph& graph) {
  GraphRef clone = graph.Clone();
  for (Node& node : *clone) {
    for (size_t i = 0; node.Has(GT_TRAIT_BODIES) && i < node.attributes.size(); ++i) {
      if (const auto* body = std::get_if<GraphRef>(&node.attributes[i]))
        clone->ReplaceBody(node, i, CloneWithOwnBodies(**body));
    }
  }
  return clone;
}

// A plugin's decomposition may count on fixed sizes.
bool HasSymbolicPluginComposite(const Graph& graph) {
  for (const Node& node : graph) {
    if (node.Has(GT_TRAIT_FROM_PLUGIN) && node.Has(GT_TRAIT_COMPOSITE) && !node.fixed())
      return true;
    for (const Graph* body : node.bodies()) {
      if (HasSymbolicPluginComposite(*body)) return true;
    }
  }
  return false;
}

bool HasEmptyResult(const Node& node) {
  return std::ranges::any_of(node.results,
                             [](const Value* result) { return result->type.bytes() == 0; });
}

}  // namespace

bool GraphTemplate::CanMake(const Pipeline& pipeline, const Graph& prepared) {
  for (const std::vector<Pass>* passes : {&pipeline.specialize, &pipeline.per_plan}) {
    const auto pass = std::ranges::find(*passes, false, &Pass::symbolic_sizes);
    if (pass == passes->end()) continue;
    GT_LOG(INFO, "the pass '", pass->name,
           "' lacks symbolic_sizes, so each new shape runs all passes");
    return false;
  }
  return !pipeline.specialize.empty() && !HasSymbolicPluginComposite(prepared);
}

absl::StatusOr<std::unique_ptr<GraphTemplate>> GraphTemplate::Make(
    const Pipeline& pipeline, const Graph& prepared, Target& target, const Bindings& call,
    SizeClass& sizes, const PassObserver& observer) {
  GraphRef graph = CloneWithOwnBodies(prepared);
  for (const std::vector<Pass>* passes : {&pipeline.specialize, &pipeline.per_plan})
    GT_RETURN_IF_ERROR(RunPassesForClass(*passes, *graph, target, call, sizes, observer));
  std::unique_ptr<GraphTemplate> made(new GraphTemplate(std::move(graph)));
  GT_RETURN_IF_ERROR(made->ChooseDevices(sizes.typical, target));
  return made;
}

GraphTemplate::GraphTemplate(GraphRef graph)
    : graph_(std::move(graph)), buffers_(BuffersOf(*graph_)) {
  for (Node& node : *graph_) slots_.AddWithoutOperands(node);
  for (std::vector<Node*>& nodes : GroupAlikeNodes(*graph_)) {
    SizeSlots first;
    first.Add(*nodes[0]);
    groups_.push_back({std::move(nodes), first.sizes()});
  }
}

absl::Status GraphTemplate::ChooseDevices(const Bindings& typical, Target& target) {
  GT_REQUIRE(slots_.Fill(typical), "a size has no typical value");
  for (AlikeNodes& group : groups_) {
    GT_REQUIRE(ObeysShapeRules(*group.nodes[0]), "the typical sizes do not suit ",
               group.nodes[0]->Describe());
  }
  // Nodes that look alike may differ in their constants, which a back end may go by.
  std::vector<AlikeNodes> placed;
  for (AlikeNodes& group : groups_) {
    const size_t first = placed.size();
    for (Node* node : group.nodes) {
      const Device* device = nullptr;
      if (HasOwnKernel(*node)) {
        GT_ASSIGN_OR_RETURN(device, PlaceChecked(target, *node));
        kernels_[node].device = device;
      }
      if (placed.size() == first || placed.back().device != device)
        placed.push_back({.sizes = group.sizes, .device = device});
      placed.back().nodes.push_back(node);
    }
  }
  groups_ = std::move(placed);
  return absl::OkStatus();
}

absl::StatusOr<bool> GraphTemplate::Bind(const Bindings& call, Target& target) {
  if (!slots_.Fill(call)) return false;
  std::vector<Dim> values;
  for (AlikeNodes& group : groups_) {
    values.clear();
    for (const Dim size : group.sizes) values.push_back(size.Substitute(call));
    if (values == group.checked) continue;
    group.checked.clear();
    const Node& first = *group.nodes[0];
    if (!ObeysShapeRules(first) || HasEmptyResult(first)) return false;
    if (HasOwnKernel(first) != (group.device != nullptr)) return false;
    if (group.device != nullptr) {
      const absl::StatusOr<const Device*> device = PlaceChecked(target, first);
      if (!device.ok() && !absl::IsUnimplemented(device.status())) return device.status();
      if (!device.ok() || *device != group.device) return false;
      for (const Node* node : group.nodes) kernels_.at(node).last.reset();
    }
    group.checked = values;
  }
  return true;
}

}  // namespace geartrain
