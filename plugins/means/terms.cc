#include "plugins/means/terms.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace geartrain::means {
namespace {

// The operands that the node is linear in, with factors that are the same for every batch. Only a
// choice between terms may look at the batch, unless it compares a term with a threshold.
std::vector<size_t> LinearOperands(const Analysis& analysis, Node node) {
  if (node.result_count() != 1 || !node.result().fixed() || !IsFloat(node.result().dtype()))
    return {};
  if (node.Is("select") && analysis[node.operand(0)].is_threshold) return {};
  std::vector<size_t> additive;
  std::vector<size_t> varying;  // The others that read the batch.
  for (size_t i = 0; i < node.operand_count(); ++i) {
    if (node.OperandHas(i, GT_OPERAND_ADDITIVE)) {
      additive.push_back(i);
    } else if (analysis[node.operand(i)].reads_batch) {
      varying.push_back(i);
    }
  }
  if (varying.empty() || node.Is("select")) return additive;
  if (varying.size() == 1 && node.OperandHas(varying[0], GT_OPERAND_LINEAR)) return varying;
  return {};
}

}  // namespace

Combination::Combination(const std::vector<Node>& nodes, InlinedCases& cases, Value loss)
    : loss_(loss) {
  const Analysis analysis(nodes);
  cases.FindConfinedValues(analysis);
  absl::flat_hash_set<Value> holds_mean;
  absl::flat_hash_map<Node, std::vector<size_t>> linear;
  for (const Node node : nodes) {
    if (node.result_count() != 1) continue;
    if (Count::Of(analysis, cases, node.result())) {
      holds_mean.insert(node.result());
      continue;
    }
    const std::vector<size_t> operands = LinearOperands(analysis, node);
    if (std::ranges::none_of(operands,
                             [&](size_t i) { return holds_mean.contains(node.operand(i)); }))
      continue;
    holds_mean.insert(node.result());
    linear[node] = operands;
  }
  absl::flat_hash_set<Value> reached = {loss};
  for (const Node node : std::views::reverse(nodes)) {
    for (const Value result : node.results()) {
      if (!reached.contains(result)) continue;
      const auto link = linear.find(node);
      if (link == linear.end()) {
        AddTerm(analysis, cases, result);
        continue;
      }
      links_.push_back({node, link->second});
      for (const size_t i : link->second) reached.insert(node.operand(i));
    }
  }
}

void Combination::AddTerm(const Analysis& analysis, InlinedCases& cases, Value value) {
  const Facts& facts = analysis[value];
  terms_.push_back({value, facts.has_gradient, !facts.reads_batch || facts.is_zero});
  const std::optional<Count> count = Count::Of(analysis, cases, value);
  if (!count) return;
  const auto alike =
      std::ranges::find_if(counts_, [&](const Count& other) { return count->WeighsAs(other); });
  terms_.back().is_shared = false;
  terms_.back().count = alike - counts_.begin();
  if (alike == counts_.end()) counts_.push_back(*count);
  for (const Node division : count->divisions()) {
    if (std::ranges::count(divisions_, division) == 0) divisions_.push_back(division);
  }
}

bool Combination::selects() const {
  return std::ranges::any_of(links_, [](const Link& link) { return link.node.Is("select"); });
}

Tensor Combination::Rebuild(Emitter& emitter, absl::FunctionRef<Tensor(size_t)> replace) const {
  absl::flat_hash_map<Value, Tensor> rebuilt;
  for (size_t i = 0; i < terms_.size(); ++i) rebuilt[terms_[i].value] = replace(i);
  for (const auto& [node, linear] : std::views::reverse(links_)) {
    Tensors operands;
    for (const Value operand : node.operands()) operands.emplace_back(operand, &emitter);
    for (const size_t i : linear) operands[i] = rebuilt.at(node.operand(i));
    rebuilt[node.result()] = emitter.Clone(node, operands);
  }
  return rebuilt.at(loss_);
}

}  // namespace geartrain::means
