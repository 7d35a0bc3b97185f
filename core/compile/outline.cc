#include "core/compile/outline.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace geartrain {
namespace {

gt_outline_kind KindOf(const Node& node) {
  switch (node.role()) {
    case OpRole::kInput:
      return GT_OUTLINE_INPUT;
    case OpRole::kConstant:
      return node.String("name").empty() ? GT_OUTLINE_OPERATOR : GT_OUTLINE_WEIGHT;
    case OpRole::kState:
      return GT_OUTLINE_WEIGHT;
    case OpRole::kOutput:
    case OpRole::kUpdate:
      return GT_OUTLINE_OUTPUT;
    default:
      return GT_OUTLINE_OPERATOR;
  }
}

}  // namespace

Outline Outline::Of(const Graph& graph) {
  Outline outline = {.sources = graph.sources()};
  absl::flat_hash_map<const Node*, size_t> places;
  for (const Node& node : graph) {
    const size_t place = places[&node] = outline.entries.size();
    Entry& entry = outline.entries.emplace_back(
        Entry{KindOf(node), SourceValue(node.source, "name"), node.source});
    if (entry.name.empty()) entry.name = absl::StrCat(node.def->name, "_", place);
    for (const Value* operand : node.operands) entry.operands.push_back(places.at(operand->node));
  }
  return outline;
}

std::map<std::string, std::vector<sdk::source_matcher::Group>> Outline::Partitions(
    const std::vector<std::string>& wanted, const sdk::PartitionOptions& options) const {
  std::vector<sdk::source_matcher::Entry> all;
  all.reserve(entries.size());
  for (const Entry& entry : entries) {
    all.push_back({entry.kind, SourceValue(entry.source, "source_fn_stack"),
                   SourceValue(entry.source, "torch_fn"),
                   SourceValue(entry.source, "nn_module_stack"), entry.operands});
  }
  return sdk::source_matcher::FindGroups(all, wanted, options);
}

}  // namespace geartrain
