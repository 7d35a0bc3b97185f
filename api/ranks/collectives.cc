#include "api/ranks/collectives.h"

#include <algorithm>
#include <map>

#include "api/ranks/transfers.h"
#include "core/base/status.h"
#include "core/ops/ops.h"

namespace geartrain {
namespace {

struct Start {
  World* world;
  Accelerator* device;
  Channel channel;
  gt_dtype dtype;
  size_t count;
};

size_t SmallerBytes(const Node& node) {
  return std::min(node.operand_type(0).bytes(), node.result_type().bytes());
}

}  // namespace

Channel ChannelOf(const Node& collective) {
  const Group group = {static_cast<int32_t>(collective.Int("ranks")),
                       static_cast<int32_t>(collective.Int("stride"))};
  const std::string_view op = collective.def->name;
  if (op == "send" || op == "receive" || op == "all_to_all") return {group, kTransfers};
  if (op == "all_gather") return {group, GT_ALL_GATHER};
  if (op == "reduce_scatter") return {group, GT_REDUCE_SCATTER};
  return {group, collective.String("kind") == "max" ? GT_ALL_MAX : GT_ALL_SUM};
}

absl::StatusOr<int64_t> NumberCollectives(Graph& graph, int32_t rank_count) {
  int64_t count = 0;
  for (Node& node : graph) {
    if (!node.Has(GT_TRAIT_COLLECTIVE)) continue;
    GT_REQUIRE(ChannelOf(node).group.Fits(rank_count), node.Describe(), ": its group does not fit ",
               rank_count, " ranks");
    GT_ASSIGN_OR_RETURN(const size_t place, FindAttr(*node.def, "order"));
    node.attributes[place] = Shape{++count};
    node.UpdateViews();
  }
  return count;
}

// No rank waits for a collective before it has started all earlier ones. So the earliest that
// anyone waits for has been started by everyone, and finishes.
absl::Status CheckCollectiveOrder(const Graph& graph, int64_t count) {
  std::vector<bool> started(count + 2);
  int64_t first_missing = 1;
  std::map<Channel, int64_t> latest;
  for (const Node& node : graph) {
    const Node& collective = node.role() == OpRole::kWait ? *node.operands[0]->node : node;
    if (!collective.Has(GT_TRAIT_COLLECTIVE)) continue;
    const int64_t order = collective.Int("order");
    if (&node == &collective) {
      int64_t& before = latest[ChannelOf(node)];
      GT_REQUIRE(order > before && order <= count && !started[order], "a pass added or reordered ",
                 node.Describe());
      started[before = order] = true;
      while (started[first_missing]) ++first_missing;
    }
    GT_REQUIRE(&node != &EndOf(collective) || order < first_missing, "a pass made ",
               collective.Describe(), " finish before an earlier collective starts");
  }
  GT_REQUIRE(first_missing > count, "a pass removed a collective");
  return absl::OkStatus();
}

Kernel StartKernel(const Node& collective, World* world, Accelerator* device) {
  if (const Channel channel = ChannelOf(collective); channel.kind == kTransfers)
    return TransferKernel(collective, channel.group, world);
  const gt_dtype dtype = collective.result_type().dtype;
  const auto run = [](void* state, const void* const* operands, void* const* results,
                      void* workspace) -> gt_status* {
    const Start& start = *static_cast<Start*>(state);
    *static_cast<void**>(workspace) =
        start.world->Start(start.channel, start.dtype, operands[0], results[0], start.count);
    return nullptr;
  };
  const auto enqueue = [](void* state, void* queue, const void* const* operands,
                          void* const* results, void* /*workspace*/) {
    const Start& start = *static_cast<Start*>(state);
    return start.world->Start(*start.device, queue, start.channel, start.dtype, operands[0],
                              results[0], start.count);
  };
  return Kernel({.state = new Start{world, device, ChannelOf(collective), dtype,
                                    SmallerBytes(collective) / gt_dtype_size(dtype)},
                 .run = run,
                 .destroy = [](void* state) { delete static_cast<Start*>(state); },
                 .workspace_bytes = sizeof(void*),
                 .kernel = collective.def->name,
                 .enqueue = enqueue});
}

Kernel WaitKernel(World* world, Accelerator* device) {
  if (device != nullptr) {
    const auto enqueue = [](void* state, void* queue, const void* const* operands,
                            void* const* /*results*/, void* /*workspace*/) {
      return static_cast<Accelerator*>(state)->table().wait(queue, operands[1]);
    };
    return Kernel({.state = device, .kernel = "wait", .enqueue = enqueue});
  }
  const auto run = [](void* state, const void* const* operands, void* const* /*results*/,
                      void* /*workspace*/) -> gt_status* {
    static_cast<World*>(state)->Wait(*static_cast<void* const*>(operands[0]));
    return nullptr;
  };
  return Kernel({.state = world, .run = run, .kernel = "wait"});
}

}  // namespace geartrain
