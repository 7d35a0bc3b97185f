#include "plugins/fusion/widenings.h"

#include <cstddef>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "geartrain/kit/backward.h"
#include "geartrain/kit/region.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/builder.h"

namespace geartrain::fusion {

absl::Status KeepGradientsWide(sdk::Graph graph) {
  const auto is_product = [](sdk::Node node) {
    return node.Has(GT_TRAIT_PRODUCT) && IsBackward(node) && node.result().dtype() == GT_F32;
  };
  for (const sdk::Node node : graph.nodes()) {
    if (!Widens(node) || node.operand(0).use_count() > 1 || !node.operand(0).node().Is("convert"))
      continue;
    const sdk::Value sums = node.operand(0).node().operand(0);
    const sdk::Node last = sums.node();
    if (is_product(last.Is("add") ? last.operand(1).node() : last))
      GT_RETURN_IF_ERROR(node.result().ReplaceUsesWith(sums));
  }
  return absl::OkStatus();
}

absl::Status WidenWhereUsed(sdk::Graph graph) {
  // By the widening, the direction and the user, which is null for all that share one.
  absl::flat_hash_map<std::tuple<sdk::Node, bool, sdk::Node>, sdk::Value> copies;
  for (const sdk::Node user : graph.nodes()) {
    const bool fuses = user.Has(GT_TRAIT_ELEMENTWISE) || user.Is("reduce");
    for (size_t i = 0; i < user.operand_count(); ++i) {
      const sdk::Node widening = user.operand(i).node();
      if (!Widens(widening) || IsBackward(widening) || user.Has(GT_TRAIT_NO_KERNEL)) continue;
      sdk::Value& copy = copies[{widening, IsBackward(user), fuses ? user : sdk::Node()}];
      if (!copy) {
        sdk::Builder builder(graph, user);
        copy = builder.Convert(widening.operand(0), GT_F32);
        if (!copy) return ToAbsl(builder.status());
      }
      GT_RETURN_IF_ERROR(user.SetOperand(i, copy));
    }
  }
  return absl::OkStatus();
}

}  // namespace geartrain::fusion
