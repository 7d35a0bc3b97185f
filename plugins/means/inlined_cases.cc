#include "plugins/means/inlined_cases.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "geartrain/kit/bodies.h"

namespace geartrain::means {
namespace {

using Nodes = std::vector<Node>;
using Values = std::vector<Value>;
using ValueMap = absl::flat_hash_map<Value, Value>;

constexpr std::array<const char*, 2> kBodyNames = {"if_true", "if_false"};

size_t BranchNumber(size_t case_index, size_t side) { return 2 * case_index + side + 1; }

Nodes NodesBetween(Node before, Node after) {
  Nodes nodes;
  for (Node node = before.next(); node != after; node = node.next()) nodes.push_back(node);
  return nodes;
}

// Operands that `copies` lacks stay as they are. It gains the node's results.
void CopyNode(sdk::Builder& builder, Node node, ValueMap& copies) {
  Values operands = node.operands();
  for (Value& operand : operands) {
    if (const auto copy = copies.find(operand); copy != copies.end()) operand = copy->second;
  }
  if (IsIdentityReshape(node)) {
    copies[node.result()] = operands[0];
    return;
  }
  builder.set_source(node.source());
  const Node copy = builder.Clone(node, operands);
  RefuseFailure(builder.status());
  for (size_t i = 0; i < node.result_count(); ++i) copies[node.result(i)] = copy.result(i);
}

// The size of the axis that one of a gather's operands indexes.
Dim IndexedSize(Node gather, size_t operand) {
  return gather.operand(0).dim(gather.GetInt("axis") + static_cast<int64_t>(operand) - 1);
}

// The count of cross_entropy looks up class weights, so this is the op that it is worth making
// safe.
bool IsSafeWithClampedIndices(Node node) {
  if (!node.Is("gather")) return false;
  for (size_t i = 1; i < node.operand_count(); ++i) {
    if (IndexedSize(node, i).lower_bound() == 0) return false;
  }
  return true;
}

// An index that is out of range still fails the call in the branch itself, if that is taken.
void ClampIndices(sdk::Graph graph, Node gather) {
  sdk::Builder builder(graph, gather);
  const auto number = [&](Dim size) { return builder.Op("size", {}, {{"value", size}}); };
  for (size_t i = 1; i < gather.operand_count(); ++i) {
    const Dim size = IndexedSize(gather, i);
    const Value lowest = number(gather.GetFlag("wrap") ? 0 - size : Dim(0));
    const Value raised = builder.Op("max", {gather.operand(i), lowest});
    const Value clamped = builder.Op("min", {raised, number(size - 1)});
    RefuseFailure(builder.status());
    RefuseFailure(gather.SetOperand(i, clamped));
  }
}

// The values that cross the boundary of an inlined case, besides its condition and its results.
struct Boundary {
  Boundary(const Nodes& branches, const Nodes& selects) {
    const Nodes all = Join(branches, selects);
    const absl::flat_hash_set<Node> inside(all.begin(), all.end());
    const auto is_outside = [&](Node node) { return !inside.contains(node); };
    absl::flat_hash_set<Value> seen;
    const auto read = [&](Value value) {
      if (is_outside(value.node()) && seen.insert(value).second) arguments.push_back(value);
    };
    for (const Node node : branches) {
      std::ranges::for_each(node.operands(), read);
      for (const Value result : node.results()) {
        if (std::ranges::any_of(result.users(), is_outside)) escaping.push_back(result);
      }
    }
    for (const Node select : selects) {
      read(select.operand(1));
      read(select.operand(2));
    }
  }

  Values arguments;
  Values escaping;
};

}  // namespace

InlinedCases::InlinedCases(sdk::Graph graph) : graph_(graph) {
  for (Node node = graph.first_node(); node; node = node.next()) {
    if (node.Is("case")) node = Inline(node);
  }
}

Node InlinedCases::Inline(Node node) {
  InlinedCase inlined = {BranchOf(node)};
  sdk::Builder builder(graph_, node);
  std::array<Values, 2> outputs;
  for (size_t side = 0; side < 2; ++side) {
    inlined.markers[side] = builder.Scalar(GT_F32, 0).node();
    // Each branch gets its own name for a float, so that what is later built on that name passes
    // through the `case`, and gives no gradient unless the branch is taken.
    Values arguments = BodyArguments(node);
    for (Value& x : arguments) {
      if (IsFloat(x.dtype())) x = builder.Op("reshape", {x}, {{"shape", x.shape()}});
    }
    outputs[side] = InlineBody(builder, node.GetGraph(kBodyNames[side]), arguments, node.source());
  }
  inlined.markers[2] = builder.Scalar(GT_F32, 0).node();
  RefuseFailure(builder.status());
  for (size_t side = 0; side < 2; ++side) {
    for (const Node copy : NodesBetween(inlined.markers[side], inlined.markers[side + 1]))
      branches_[copy] = BranchNumber(cases_.size(), side);
  }
  for (size_t i = 0; i < node.result_count(); ++i) {
    const Value chosen = builder.Op("select", {node.operand(0), outputs[0][i], outputs[1][i]});
    RefuseFailure(builder.Replace(node.result(i), chosen));
    branches_[inlined.selects.emplace_back(chosen.node())] = inlined.parent;
  }
  branches_.erase(node);
  RefuseFailure(node.Erase());
  return cases_.emplace_back(std::move(inlined)).markers[0];
}

size_t InlinedCases::BranchOf(Node node) const {
  const auto found = branches_.find(node);
  return found != branches_.end() ? found->second : kNoBranch;
}

void InlinedCases::FindConfinedValues(const Analysis& analysis) {
  Nodes nodes = graph_.nodes();
  std::erase_if(nodes, [](Node node) { return node.result_count() == 0; });
  // The value numbers that each branch is sure to compute, whichever way its own cases go.
  std::vector<absl::flat_hash_set<size_t>> computed(BranchNumber(cases_.size(), 0));
  for (const Node node : nodes) computed[BranchOf(node)].insert(analysis[node.result()].number);
  for (size_t i = cases_.size(); i-- > 0;) {
    for (const size_t number : computed[BranchNumber(i, 0)]) {
      if (computed[BranchNumber(i, 1)].contains(number)) computed[cases_[i].parent].insert(number);
    }
  }
  const auto is_confined = [&](Value value) { return confined_.contains(value.node()); };
  for (const Node node : nodes) {
    if (computed[kNoBranch].contains(analysis[node.result()].number)) continue;
    if ((node.Has(GT_TRAIT_MAY_FAIL) && !IsSafeWithClampedIndices(node)) ||
        std::ranges::any_of(node.operands(), is_confined)) {
      confined_.insert(node);
    }
  }
}

size_t InlinedCases::BranchThatConfines(Value value) const {
  return confined_.contains(value.node()) ? BranchOf(value.node()) : kNoBranch;
}

Value InlinedCases::Hoist(Value value) {
  if (BranchOf(value.node()) == kNoBranch) return value;
  if (confined_.contains(value.node())) return *zero_if_not_taken_.insert(value).first;
  const auto is_missing = [&](Value x) {
    return BranchOf(x.node()) != kNoBranch && !hoisted_.contains(x);
  };
  sdk::Builder builder(graph_);
  for (Values open = {value}; !open.empty();) {
    const Values operands = open.back().node().operands();
    if (const auto next = std::ranges::find_if(operands, is_missing); next != operands.end()) {
      open.push_back(*next);
      continue;
    }
    const Node node = open.back().node();
    open.pop_back();
    if (!is_missing(node.result())) continue;
    CopyNode(builder, node, hoisted_);
    if (IsSafeWithClampedIndices(node)) ClampIndices(graph_, hoisted_.at(node.result()).node());
  }
  return hoisted_.at(value);
}

void InlinedCases::Restore() {
  for (const InlinedCase& inlined : std::views::reverse(cases_)) Restore(inlined);
  cases_.clear();
}

void InlinedCases::Restore(const InlinedCase& inlined) {
  const auto& [parent, markers, selects] = inlined;
  const std::array branches = {NodesBetween(markers[0], markers[1]),
                               NodesBetween(markers[1], markers[2])};
  const Boundary boundary(Join(branches[0], branches[1]), selects);
  const std::array bodies = {sdk::Body(graph_), sdk::Body(graph_)};
  for (size_t side = 0; side < 2; ++side) {
    sdk::Builder inner(bodies[side]);
    ValueMap copies;
    for (const Value argument : boundary.arguments) copies[argument] = AddInput(inner, argument);
    for (const Node node : branches[side]) CopyNode(inner, node, copies);
    for (const Node select : selects) inner.Create("output", {copies.at(select.operand(side + 1))});
    for (const Value value : boundary.escaping) {
      if (!copies.contains(value)) {
        const int filler = zero_if_not_taken_.contains(value) ? 0 : 1;
        copies[value] = inner.Broadcast(inner.Scalar(value.dtype(), filler), value.shape());
      }
      inner.Create("output", {copies.at(value)});
    }
    RefuseFailure(inner.status());
    RefuseFailure(bodies[side].EraseDeadNodes());
  }

  sdk::Builder builder(graph_, markers[0]);
  const Node restored = builder.Create(
      "case", Join({selects[0].operand(0)}, boundary.arguments),
      {{kBodyNames[0], sdk::Graph(bodies[0])}, {kBodyNames[1], sdk::Graph(bodies[1])}});
  RefuseFailure(builder.status());
  size_t next = 0;
  for (const Node select : selects)
    RefuseFailure(select.result().ReplaceUsesWith(restored.result(next++)));
  for (const Value value : boundary.escaping) {
    const Value result = restored.result(next++);
    if (zero_if_not_taken_.erase(value) > 0) zero_if_not_taken_.insert(result);
    RefuseFailure(value.ReplaceUsesWith(result));
  }
  const Nodes copied = NodesBetween(restored, selects.back().next());
  for (const Node node : std::views::reverse(copied)) RefuseFailure(node.Erase());
}

}  // namespace geartrain::means
