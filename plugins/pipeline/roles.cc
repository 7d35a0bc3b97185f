#include "plugins/pipeline/roles.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/tensor.h"

namespace geartrain::pipeline {
namespace {

using sdk::Node;
using sdk::Value;

Roles FollowOperands(sdk::Graph graph, int64_t ranks) {
  const Stages stages(graph);
  Roles roles;
  bool backward = false;
  for (const Node node : graph.nodes()) {
    Role role = {stages.Of(node), backward, node.Is("microbatch")};
    backward = backward || node.Is("output");
    for (const Value operand : node.operands()) {
      const Role& its = roles.at(operand.node());
      role.varies = role.varies || its.varies;
      role.is_tail = role.is_tail || its.is_tail;
      if (its.is_tail) role.ranks.insert(its.ranks.begin(), its.ranks.end());
    }
    if (node.Is("hand_over") && role.stage == kAnywhere) {
      role.is_tail = true;
      role.ranks = {node.GetInt("from") % ranks};
    }
    // An assertion that no stage has, and the like.
    const bool is_unused = node.result_count() == 1 && node.result().use_count() == 0;
    if (role.stage == kAnywhere && !role.is_tail && is_unused && node.operand_count() > 0)
      role.stage = 0;
    if (role.stage != kAnywhere) role.ranks = {role.stage % ranks};
    roles[node] = std::move(role);
  }
  return roles;
}

void CheckUpdate(Node update, const Roles& roles) {
  const Node target = update.operand(0).node();
  if (target.Is("input"))
    Refuse("a pipeline cannot change its input, as " + update.Describe() + " does");
  if (roles.at(target).ranks != roles.at(update).ranks) {
    Refuse(absl::StrCat("one stage changes '", target.GetString("name"),
                        "' and another reads it; move the cut with pp_starts"));
  }
}

}  // namespace

Roles AssignRoles(sdk::Graph graph, int64_t ranks) {
  Roles roles = FollowOperands(graph, ranks);
  const std::vector<Node> nodes = graph.nodes();
  for (const Node node : std::views::reverse(nodes)) {
    Role& role = roles.at(node);
    if (node.Is("update") && role.stage == kAnywhere) {
      for (int64_t rank = 0; rank < ranks; ++rank) role.ranks.insert(rank);
    }
    if (node.Is("state") && role.ranks.empty()) role.ranks = {0};
    std::set<int64_t> readers = role.ranks;
    if (node.Is("hand_over") && node.GetInt("from") != kAnywhere)
      readers = {node.GetInt("from") % ranks};
    for (const Value operand : node.operands()) {
      Role& its = roles.at(operand.node());
      if (its.stage == kAnywhere && !its.is_tail) its.ranks.insert(readers.begin(), readers.end());
    }
  }
  for (const Node node : nodes) {
    if (node.Is("update")) CheckUpdate(node, roles);
  }
  return roles;
}

}  // namespace geartrain::pipeline
