#include "api/gears/size_checks.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/ops/ops.h"

namespace geartrain {
namespace {

// All that a shape rule depends on.
std::string FormOf(const Node& node) {
  std::string form = node.def->name;
  for (const Value* operand : node.operands) {
    absl::StrAppend(&form, "(", operand->type.dtype, ":", absl::StrJoin(operand->type.shape, ","));
  }
  for (const Attribute& attribute : node.attributes) {
    if (const auto* sizes = std::get_if<Shape>(&attribute))
      absl::StrAppend(&form, "[", absl::StrJoin(*sizes, ","));
    if (const auto* text = std::get_if<std::string>(&attribute)) absl::StrAppend(&form, "'", *text);
  }
  return form;
}

absl::Status ApplyRule(const Node& node, const Bindings& bindings) {
  Node bound = {.def = node.def, .attributes = node.attributes, .source = node.source};
  std::vector<Value> operands;
  operands.reserve(node.operands.size());
  for (const Value* operand : node.operands) {
    bound.operands.push_back(
        &operands.emplace_back(Value{operand->type.Substitute(bindings), operand->node}));
  }
  for (Attribute& attribute : bound.attributes) {
    auto* sizes = std::get_if<Shape>(&attribute);
    if (sizes == nullptr) continue;
    *sizes = Type{.shape = *sizes}.Substitute(bindings).shape;
    GT_REQUIRE(Type{.shape = *sizes}.fixed(), "a size overflows or is divided by zero");
  }
  bound.UpdateViews();
  GT_ASSIGN_OR_RETURN(const Types types, InferTypes(bound));
  for (size_t i = 0; i < types.size(); ++i) {
    GT_REQUIRE(types[i] == node.result_type(i).Substitute(bindings), "it gives ", types[i].text());
  }
  return absl::OkStatus();
}

absl::Status ApplyRules(const std::vector<const Node*>& nodes, const Bindings& bindings) {
  for (const Node* node : nodes) {
    if (const absl::Status status = ApplyRule(*node, bindings); !status.ok())
      return Annotate(status, node->Describe());
  }
  return absl::OkStatus();
}

// One node of each form that has a symbolic size. The nodes in a body speak for its owner.
void CollectRules(const Graph& graph, absl::flat_hash_set<std::string>& forms,
                  std::vector<const Node*>& rules) {
  for (const Node& node : graph) {
    for (const Graph* body : node.bodies()) CollectRules(*body, forms, rules);
    if (!node.Has(GT_TRAIT_BODIES) && !node.fixed() && forms.insert(FormOf(node)).second)
      rules.push_back(&node);
  }
}

}  // namespace

void SizeChecks::AddRules(const Graph& graph) {
  absl::flat_hash_set<std::string> forms;
  CollectRules(graph, forms, rules_);
}

void SizeChecks::AddPaddedRules(const Graph& graph) {
  absl::flat_hash_set<std::string> forms;
  for (const Node& node : graph) {
    for (const Graph* body : node.bodies()) CollectRules(*body, forms, padded_rules_);
  }
}

void SizeChecks::Add(Dim size, Dim equal, const Node& node) {
  if (size.fixed() && equal.fixed()) return;
  if (seen_.insert(std::minmax({size.raw(), equal.raw()})).second)
    uses_.push_back({size, equal, &node});
}

void SizeChecks::AddCountingIndices(const Node& gather) {
  for (size_t i = 1; i < gather.operands.size(); ++i) {
    const Node* index = gather.operands[i]->node;
    while (index->Has(GT_TRAIT_VIEW)) index = index->operands[0]->node;
    if (index->def->name != std::string_view("iota")) continue;
    const Dim size = gather.operands[0]->type.dim(static_cast<int>(gather.Int("axis") + i - 1));
    counted_.insert(std::minmax({size.raw(), index->Int("size")}));
  }
}

void SizeChecks::AddSizes(const Graph& graph) {
  for (const Node& node : graph) {
    for (const Graph* body : node.bodies()) AddSizes(*body);
    if (node.fixed()) continue;
    if (node.role() == OpRole::kRequire) required_.insert(node.Int("holds"));
    if (node.def->name == std::string_view("gather")) AddCountingIndices(node);
    const IndexMap map = IndexMapOf(node);
    std::map<char, Dim> by_label;
    const auto add = [&](const Value* value, const std::string& labels) {
      for (int axis = 0; axis < value->type.rank(); ++axis) {
        const Dim size = value->type.dim(axis);
        Add(size, size, node);
        if (labels[axis] == '*' || labels[axis] == '1') continue;
        Add(size, by_label.try_emplace(labels[axis], size).first->second, node);
      }
    };
    for (size_t i = 0; i < node.operands.size(); ++i) add(node.operands[i], map.operands[i]);
    for (size_t i = 0; i < node.results.size(); ++i) add(node.results[i], map.results[i]);
  }
}

bool SizeChecks::Ties(Dim a, Dim b) const {
  const auto pair = std::minmax({a.raw(), b.raw()});
  return seen_.contains(pair) || counted_.contains(pair) || required_.contains(Equal(a, b).raw());
}

bool SizeChecks::Relates(Dim a, Dim b) const {
  const auto has_both = [&](Dim expression) {
    std::vector<Dim> symbols;
    expression.CollectSymbols(symbols);
    return std::ranges::count(symbols, a) > 0 && std::ranges::count(symbols, b) > 0;
  };
  return std::ranges::any_of(required_, has_both) ||
         std::ranges::any_of(uses_, [&](const Use& use) { return has_both(use.size - use.equal); });
}

absl::Status SizeChecks::CheckAgreement(const Bindings& bindings) const {
  for (const Use& use : uses_) {
    GT_REQUIRE(
        use.size == use.equal || use.size.Substitute(bindings) == use.equal.Substitute(bindings),
        use.node->Describe(), " takes ", use.size, " and ", use.equal, " to be equal");
  }
  return absl::OkStatus();
}

absl::Status SizeChecks::CheckTrue(const Bindings& sizes) const {
  GT_RETURN_IF_ERROR(ApplyRules(rules_, sizes));
  return CheckAgreement(sizes);
}

absl::Status SizeChecks::CheckPadded(const Bindings& sizes, const Bindings& padded) const {
  for (const Use& use : uses_) {
    if (use.size != use.equal) continue;
    const Dim room = use.size.Substitute(padded);
    const Dim needed = use.size.Substitute(sizes);
    GT_REQUIRE(room.fixed() && needed.fixed() && room.raw() > 0 && room.raw() >= needed.raw(),
               "once padded, the size ", use.size, " of ", use.node->Describe(),
               " is empty or smaller than before");
  }
  GT_RETURN_IF_ERROR(ApplyRules(padded_rules_, padded));
  return CheckAgreement(padded);
}

}  // namespace geartrain
