#include "plugins/chunked_loss/head.h"

#include <algorithm>
#include <cstddef>

namespace geartrain::chunked_loss {
namespace {

using sdk::Node;
using sdk::Value;

enum class Role : uint8_t { kObstacle, kWide, kNarrow };

// A gather or scatter of a few single elements of each row.
bool PicksElements(Node node, const Head& head) {
  const size_t indices = node.Is("gather") ? 1 : 2;
  const Value picks = node.Is("gather") ? node.result() : node.operand(1);
  return node.operand(0).rank() == 2 && node.operand_count() == indices + 2 &&
         !node.GetFlag("wrap") && picks.element_count() <= 8 * head.rows &&
         (node.Is("gather") || node.GetString("kind") == "sum");
}

bool TakesChunks(Node matmul, const Head& head) {
  const bool left = head.wide.contains(matmul.operand(0));
  if (left == head.wide.contains(matmul.operand(1)) || matmul.operand(1).rank() != 2) return false;
  if (!matmul.GetFlag("transpose_a")) return left;
  return matmul.operand(0).rank() == 2 && !matmul.GetFlag("transpose_b");
}

Role RoleOf(Node node, const Head& head) {
  if (node.result_count() != 1) return Role::kObstacle;
  const Value result = node.result();
  const auto if_so = [](bool holds, Role role) { return holds ? role : Role::kObstacle; };
  const bool is_wide =
      result.dim(-1) == head.classes && result.element_count() == head.rows * head.classes;
  if (node.Is("reshape") || node.Has(GT_TRAIT_ELEMENTWISE)) return if_so(is_wide, Role::kWide);
  if (node.Is("softmax")) return if_so(node.GetInt("axis") == result.rank() - 1, Role::kWide);
  if (node.Is("scatter")) return if_so(is_wide && PicksElements(node, head), Role::kWide);
  if (node.Is("gather")) return if_so(PicksElements(node, head), Role::kNarrow);
  if (node.Is("matmul")) return if_so(TakesChunks(node, head), Role::kNarrow);
  const bool within_rows =
      node.Is("reduce") && result.element_count() == head.rows && result.dim(-1) == 1;
  return if_so(within_rows || SumsOverRows(node, head), Role::kNarrow);
}

}  // namespace

bool SumsOverRows(Node member, const Head& head) {
  if (member.Is("matmul")) return member.GetFlag("transpose_a");
  return member.Is("reduce") && member.GetString("kind") == "sum" &&
         member.result().dim(-1) == head.classes && member.result().element_count() == head.classes;
}

std::optional<Head> Head::Of(Node product) {
  const Value logits = product.result();
  Head head = {.classes = logits.sizes().back(), .members = {product}, .wide = {logits}};
  head.rows = logits.element_count() / head.classes;
  absl::flat_hash_set<Value> late;  // Known only after the last chunk.
  const auto reads = [](Node node, const absl::flat_hash_set<Value>& values) {
    return std::ranges::count_if(node.operands(), [&](Value x) { return values.contains(x); });
  };
  bool passed_collective = false;
  bool follows_collective = false;
  auto unseen_uses = static_cast<int64_t>(logits.use_count());
  for (Node node = product.next(); unseen_uses > 0; node = node.next()) {
    const int64_t uses = reads(node, head.wide);
    if (uses == 0) {
      const bool follows = reads(node, late) > 0;
      passed_collective |= !follows && follows_collective && node.Has(GT_TRAIT_COLLECTIVE);
      if (!follows) continue;
      follows_collective |= node.Has(GT_TRAIT_COLLECTIVE);
      head.followers.push_back(node);
      for (const Value result : node.results()) late.insert(result);
      continue;
    }
    // Ranks with other sizes must keep the same order of collectives.
    if (passed_collective || reads(node, late) > 0) return std::nullopt;
    const Role role = RoleOf(node, head);
    if (role == Role::kObstacle) return std::nullopt;
    head.members.push_back(node);
    (role == Role::kWide ? head.wide : late).insert(node.result());
    unseen_uses +=
        (role == Role::kWide ? static_cast<int64_t>(node.result().use_count()) : 0) - uses;
  }
  if (std::ranges::none_of(head.members, [](Node node) { return node.Is("softmax"); }))
    return std::nullopt;
  return head;
}

}  // namespace geartrain::chunked_loss
