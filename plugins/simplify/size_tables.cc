#include "plugins/simplify/size_tables.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/kit/templates.h"
#include "plugins/simplify/folding.h"
#include "plugins/simplify/match.h"

namespace geartrain::simplify {
namespace {

bool IsSmallEnoughToKeep(Value x, sdk::Context context) {
  const int64_t most = kFreeBytes / static_cast<int64_t>(gt_dtype_size(x.dtype()));
  return !Holds(context, Less(most, sdk::ElementCount(x.shape())));
}

// The nodes that follow from sizes and constants, and not from constants alone. A broadcast of a
// constant counts, since folding leaves those.
absl::flat_hash_set<Node> FindTableNodes(sdk::Graph graph, sdk::Context context) {
  absl::flat_hash_set<Node> found;
  const auto is_found = [&](Value x) { return found.contains(x.node()); };
  const auto is_known = [&](Value x) { return IsConstant(x) || is_found(x); };
  const auto varies = [&](Value x) { return is_found(x) && !IsConstant(Unbroadcast(x)); };
  const auto is_small = [&](Value x) { return IsSmallEnoughToKeep(x, context); };
  for (const Node node : graph.nodes()) {
    if (node.Has(GT_TRAIT_PINNED | GT_TRAIT_STORED | GT_TRAIT_BODIES | GT_TRAIT_COLLECTIVE |
                 GT_TRAIT_FROM_PLUGIN) ||
        !std::ranges::all_of(node.operands(), is_known))
      continue;
    const bool is_table = node.Is("broadcast") || !HasFixedAttrs(node) ||
                          !std::ranges::all_of(node.operands(), &Value::fixed) ||
                          std::ranges::any_of(node.operands(), varies);
    // A broadcast takes memory only where a table is computed from it.
    const auto is_free = [&](Value x) { return !x.node().Is("broadcast") || is_small(x); };
    if (is_table && (node.Is("broadcast") || (std::ranges::all_of(node.operands(), is_free) &&
                                              std::ranges::all_of(node.results(), is_small))))
      found.insert(node);
  }
  return found;
}

// The tables that the rest of the graph reads. It keeps its broadcasts of them, which are views.
std::vector<Value> FindReadTables(sdk::Graph graph, const absl::flat_hash_set<Node>& table_nodes) {
  std::vector<Value> tables;
  absl::flat_hash_set<Node> staying;
  const auto stays = [&](Node user) {
    return !table_nodes.contains(user) || staying.contains(user);
  };
  const std::vector<Node> nodes = graph.nodes();
  for (const Node node : std::views::reverse(nodes)) {
    if (!table_nodes.contains(node)) continue;
    for (const Value result : node.results()) {
      if (std::ranges::none_of(result.users(), stays)) continue;
      if (node.Is("broadcast")) {
        staying.insert(node);
      } else {
        tables.push_back(result);
      }
    }
  }
  return tables;
}

// Copies what the tables come from, and gives them as outputs.
void BuildTables(Builder& inner, sdk::Graph graph, const std::vector<Value>& tables) {
  absl::flat_hash_set<Node> needed;
  for (const Value table : tables) needed.insert(table.node());
  const std::vector<Node> nodes = graph.nodes();
  for (const Node node : std::views::reverse(nodes)) {
    if (!needed.contains(node)) continue;
    for (const Value operand : node.operands()) needed.insert(operand.node());
  }
  absl::flat_hash_map<Value, Value> copies;
  for (const Node node : nodes) {
    if (!needed.contains(node)) continue;
    std::vector<Value> operands = node.operands();
    for (Value& operand : operands) operand = copies[operand];
    inner.set_source(node.source());
    const Node copy = inner.Clone(node, operands);
    for (size_t i = 0; copy && i < node.result_count(); ++i)
      copies[node.result(i)] = copy.result(i);
  }
  for (const Value table : tables) inner.Create("output", {copies[table]});
}

}  // namespace

absl::Status OutlineSizeTables(sdk::Graph graph, sdk::Context context) {
  const std::vector<Value> tables = FindReadTables(graph, FindTableNodes(graph, context));
  if (tables.empty()) return absl::OkStatus();
  const sdk::Body body(graph);
  Builder inner(body);
  BuildTables(inner, graph, tables);
  if (!inner.status().ok()) return ToAbsl(inner.status());

  Builder outer(graph, tables.back().node());
  const Node fusion = outer.Create("fusion", {}, {{"body", sdk::Graph(body)}});
  if (!fusion) return ToAbsl(outer.status());
  for (size_t i = 0; i < tables.size(); ++i)
    GT_RETURN_IF_ERROR(outer.Replace(tables[i], fusion.result(i)));
  return ToAbsl(graph.EraseDeadNodes());
}

}  // namespace geartrain::simplify
