// The nodes of the current IR that came from one call of a module or function.
#ifndef GEARTRAIN_SDK_PARTITIONS_H_
#define GEARTRAIN_SDK_PARTITIONS_H_

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/graph.h"
#include "geartrain/sdk/source_matcher.h"

namespace geartrain::sdk {

// Every list is in graph order.
struct Partition {
  std::string source;
  std::vector<Node> nodes;
  std::vector<Node> input_nodes;   // What the members read from outside, besides weights.
  std::vector<Node> output_nodes;  // The members that are used outside.
  std::vector<Node> params;        // The weights that the members read.

  // Whether a member of `other` directly uses a member of this.
  bool Feeds(const Partition& other) const {
    return std::find_first_of(output_nodes.begin(), output_nodes.end(), other.input_nodes.begin(),
                              other.input_nodes.end()) != output_nodes.end();
  }
};

using Partitions = std::map<std::string, std::vector<Partition>>;

namespace internal {

inline gt_outline_kind OutlineKind(Node node) {
  if (node.Is("input")) return GT_OUTLINE_INPUT;
  if (node.Is("state") || (node.Is("constant") && !node.GetString("name").empty())) {
    return GT_OUTLINE_WEIGHT;
  }
  return node.Is("output") || node.Is("update") ? GT_OUTLINE_OUTPUT : GT_OUTLINE_OPERATOR;
}

// The members' results that are used outside, in graph order.
inline std::vector<Value> OutputsOf(const Partition& partition,
                                    const std::unordered_set<Node>& members) {
  std::vector<Value> outputs;
  for (const Node node : partition.nodes) {
    for (const Value result : node.results()) {
      const std::vector<Node> users = result.users();
      const auto outside = [&](Node user) { return members.count(user) == 0; };
      if (std::any_of(users.begin(), users.end(), outside)) outputs.push_back(result);
    }
  }
  return outputs;
}

inline bool UsesAny(Node node, const std::unordered_set<Node>& producers) {
  const std::vector<Value> operands = node.operands();
  return std::any_of(operands.begin(), operands.end(),
                     [&](Value operand) { return producers.count(operand.node()) > 0; });
}

// Moves the outside nodes that lie among the members and depend on them to behind the last member.
inline Status MoveUsersBehind(const Partition& partition, const std::unordered_set<Node>& members) {
  std::unordered_set<Node> dependents;
  std::vector<Node> moved;
  const Node end = partition.nodes.back().next();
  bool output_moved = false;  // Outputs keep their order.
  for (Node node = partition.nodes.front(); node != end; node = node.next()) {
    const bool member = members.count(node) > 0;
    if (member && UsesAny(node, dependents)) {
      return {GT_FAILED_PRECONDITION,
              node.Describe() + " depends on its own partition through a node outside it"};
    }
    const bool output = node.Is("output");
    if (member ||
        !(UsesAny(node, members) || UsesAny(node, dependents) || (output && output_moved))) {
      continue;
    }
    output_moved = output_moved || output;
    dependents.insert(node);
    moved.push_back(node);
  }
  for (const Node node : moved) {
    if (Status status = node.MoveBefore(end); !status.ok()) return status;
  }
  return {};
}

}  // namespace internal

// `wanted` holds module classes, as in "torch.nn.modules.linear.Linear", or function names, as in
// "gelu". A partition is kept only if all its members pass `filter`.
inline Partitions SourcePartitions(Graph graph, const std::vector<std::string>& wanted,
                                   const PartitionOptions& options = {},
                                   const std::function<bool(Node)>& filter = nullptr) {
  const std::vector<Node> nodes = graph.nodes();
  std::unordered_map<Node, size_t> places;
  std::vector<source_matcher::Entry> entries;
  for (const Node node : nodes) {
    const Source source = node.source();
    places[node] = entries.size();
    entries.push_back({internal::OutlineKind(node),
                       source.Get("source_fn_stack"),
                       source.Get("torch_fn"),
                       source.Get("nn_module_stack"),
                       {}});
    for (const Value operand : node.operands()) {
      entries.back().operands.push_back(places.at(operand.node()));
    }
  }
  const auto at = [&](const std::vector<size_t>& chosen) {
    std::vector<Node> list(chosen.size());
    std::transform(chosen.begin(), chosen.end(), list.begin(), [&](size_t i) { return nodes[i]; });
    return list;
  };
  Partitions found;
  for (const auto& [source, groups] : source_matcher::FindGroups(entries, wanted, options)) {
    std::vector<Partition>& partitions = found[source];
    for (const source_matcher::Group& group : groups) {
      Partition partition = {source, at(group.nodes), at(group.inputs), at(group.outputs),
                             at(group.params)};
      if (!filter || std::all_of(partition.nodes.begin(), partition.nodes.end(), filter)) {
        partitions.push_back(std::move(partition));
      }
    }
  }
  return found;
}

// Replaces the members with what `build(builder, outputs)` makes. That gives one new value for each
// of `outputs`, the members' results that are used outside, and must use no member. The members are
// erased, so another partition's `input_nodes` may be out of date afterwards; its members' own
// operands are not.
template <typename Build>
Status ReplacePartition(Graph graph, const Partition& partition, const Build& build) {
  const std::unordered_set<Node> members(partition.nodes.begin(), partition.nodes.end());
  if (Status status = internal::MoveUsersBehind(partition, members); !status.ok()) return status;
  const std::vector<Value> outputs = internal::OutputsOf(partition, members);
  Builder builder(graph, partition.nodes.back());
  const std::vector<Value> replacements = build(builder, outputs);
  if (replacements.size() != outputs.size()) {
    builder.Fail({GT_INVALID_ARGUMENT, "the partition of " + partition.nodes[0].Describe() +
                                           " has " + std::to_string(outputs.size()) + " outputs"});
  }
  for (size_t i = 0; i < outputs.size() && builder.status().ok(); ++i) {
    for (const Node user : outputs[i].users()) {
      for (size_t k = 0; k < user.operand_count() && members.count(user) == 0; ++k) {
        if (user.operand(k) == outputs[i]) builder.Fail(user.SetOperand(k, replacements[i]));
      }
    }
  }
  for (size_t i = partition.nodes.size(); i-- > 0 && builder.status().ok();) {
    builder.Fail(partition.nodes[i].Erase());
  }
  return builder.status();
}

}  // namespace geartrain::sdk

#endif  // GEARTRAIN_SDK_PARTITIONS_H_
