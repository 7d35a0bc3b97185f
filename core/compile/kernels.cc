#include "core/compile/kernels.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/plugin/host.h"

namespace geartrain {
namespace {

Buffer* BufferOf(const Value* value) {
  return value->node->role() == OpRole::kConstant ? &value->node->data() : nullptr;
}

// A weight is resident in two forms while it is packed, so the largest go while little else is.
std::vector<const Node*> LargestWeightsFirst(const Graph& graph) {
  constexpr size_t kLargeBytes = size_t{8} << 20;
  std::vector<std::pair<size_t, const Node*>> ranked;
  for (const Node& node : graph) {
    if (!NeedsKernel(node) || node.Has(GT_TRAIT_CONTROL_FLOW | GT_TRAIT_COLLECTIVE)) continue;
    size_t largest = kLargeBytes;
    for (const Value* operand : node.operands) {
      if (const Buffer* buffer = BufferOf(operand)) largest = std::max(largest, buffer->size());
    }
    ranked.emplace_back(largest, &node);
  }
  std::ranges::stable_sort(ranked, std::greater(), [](const auto& entry) { return entry.first; });
  std::vector<const Node*> nodes;
  nodes.reserve(ranked.size());
  for (const auto& [bytes, node] : ranked) nodes.push_back(node);
  return nodes;
}

// A back end that ran out of memory when it was offered the node has not declined it.
absl::StatusOr<const Device*> PlaceChecked(Target& target, const Node& node) {
  absl::StatusOr<const Device*> device = nullptr;
  GT_RETURN_IF_ERROR(CallPlugin(Context(target.environment(), ""), [&]() -> gt_status* {
    device = target.Place(node);
    return nullptr;
  }));
  return device;
}

}  // namespace

absl::StatusOr<Kernels> PrepareKernels(const Graph& graph, Target& target, WeightStore& weights) {
  absl::flat_hash_map<const Buffer*, size_t> unpacked_uses;
  for (const Node& node : graph) {
    if (node.role() == OpRole::kConstant)
      unpacked_uses[&node.data()] += node.results[0]->uses.size();
  }
  const std::vector<const Node*> nodes = LargestWeightsFirst(graph);
  Kernels kernels;
  kernels.reserve(nodes.size());
  for (const Node* node : nodes) {
    GT_ASSIGN_OR_RETURN(const Device* device, PlaceChecked(target, *node));
    GT_ASSIGN_OR_RETURN(PreparedNode prepared, target.Prepare(*device, *node, weights));
    for (size_t i = 0; i < node->operands.size() && weights.mode() == WeightStore::kPlace; ++i) {
      Buffer* buffer = BufferOf(node->operands[i]);
      if (buffer != nullptr && prepared.packed[i] && --unpacked_uses[buffer] == 0)
        buffer->DropIfPacked();
    }
    kernels.emplace(node, PlacedKernel{device, std::move(prepared)});
  }
  return kernels;
}

}  // namespace geartrain
