#include "core/compile/kernels.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "core/plugin/host.h"

namespace geartrain {

struct SharedKernel {
  std::vector<Block> weights;  // Ahead of the kernel, which points into them.
  PreparedNode prepared;
};

namespace {

Buffer* BufferOf(const Value* value) {
  return value->node->role() == OpRole::kConstant ? &value->node->data() : nullptr;
}

// A weight is resident in two forms while it is packed, so the largest go while little else is.
std::vector<const Node*> LargestWeightsFirst(const Graph& graph) {
  constexpr size_t kLargeBytes = size_t{8} << 20;
  std::vector<std::pair<size_t, const Node*>> ranked;
  for (const Node& node : graph) {
    if (!HasOwnKernel(node)) continue;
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

absl::StatusOr<PlacedKernel> PrepareAlone(const Node& node, Target& target, WeightStore& weights) {
  GT_ASSIGN_OR_RETURN(const Device* device, PlaceChecked(target, node));
  GT_ASSIGN_OR_RETURN(PreparedNode prepared, target.Prepare(*device, node, weights));
  return PlacedKernel{device, std::move(prepared)};
}

absl::StatusOr<PlacedKernel> PrepareOrShare(const Node& node, KnownNode& known, Target& target,
                                            WeightStore& weights) {
  std::shared_ptr<const SharedKernel> shared = known.last.lock();
  if (shared != nullptr) {
    for (const Block& block : shared->weights) weights.Hold(block);
  } else {
    auto made = std::make_shared<SharedKernel>();
    GT_ASSIGN_OR_RETURN(made->prepared,
                        target.Prepare(*known.device, node, weights, &made->weights));
    known.last = shared = std::move(made);
  }
  const PreparedNode& prepared = shared->prepared;
  return PlacedKernel{known.device,
                      {Kernel(std::shared_ptr<const Kernel>(shared, &prepared.kernel)),
                       prepared.packed, prepared.table_bytes}};
}

}  // namespace

absl::StatusOr<const Device*> PlaceChecked(Target& target, const Node& node) {
  absl::StatusOr<const Device*> device = nullptr;
  GT_RETURN_IF_ERROR(CallPlugin(Context(target.environment(), ""), [&]() -> gt_status* {
    device = target.Place(node);
    return nullptr;
  }));
  return device;
}

absl::StatusOr<Kernels> PrepareKernels(const Graph& graph, Target& target, WeightStore& weights,
                                       KernelCache* cache) {
  absl::flat_hash_map<const Buffer*, size_t> unpacked_uses;
  for (const Node& node : graph) {
    if (node.role() == OpRole::kConstant)
      unpacked_uses[&node.data()] += node.results[0]->uses.size();
  }
  const std::vector<const Node*> nodes = LargestWeightsFirst(graph);
  Kernels kernels;
  kernels.reserve(nodes.size());
  for (const Node* node : nodes) {
    GT_ASSIGN_OR_RETURN(PlacedKernel placed,
                        cache != nullptr ? PrepareOrShare(*node, cache->at(node), target, weights)
                                         : PrepareAlone(*node, target, weights));
    for (size_t i = 0; i < node->operands.size() && weights.mode() == WeightStore::kPlace; ++i) {
      Buffer* buffer = BufferOf(node->operands[i]);
      if (buffer != nullptr && placed.prepared.packed[i] && --unpacked_uses[buffer] == 0)
        buffer->DropIfPacked();
    }
    kernels.emplace(node, std::move(placed));
  }
  return kernels;
}

}  // namespace geartrain
