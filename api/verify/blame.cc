// A pass hands a node's source on to whatever takes its place, so sources pair up the values of the
// two graphs. A right rewrite may change values too, as when it moves a scale into a weight, so the
// search starts at the wrong effect and stops at every value that came through unchanged.
#include "api/verify/blame.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "api/verify/interpreter.h"

namespace geartrain {
namespace {

// Every value of one run.
struct Trace {
  Trace(const Graph& graph, Target& target, const Arrays& inputs) {
    outcome = Interpret(graph, target, inputs,
                        [&](const Node& node, const Arrays&, const Arrays& results) {
                          for (size_t i = 0; i < results.size(); ++i) {
                            arrays[node.results[i]] = results[i];
                            if (node.source != nullptr)
                              by_source[node.source].push_back(node.results[i]);
                          }
                          return absl::OkStatus();
                        });
  }

  Outcome outcome;
  absl::flat_hash_map<const Value*, Array> arrays;
  absl::flat_hash_map<const Source*, std::vector<const Value*>> by_source;
};

class Search {
 public:
  Search(const Trace& before, const Trace& after, double tolerance)
      : before_(before), after_(after), tolerance_(tolerance) {}

  const Node* Run(const Graph& graph, size_t effect) {
    const Node* end = before_.outcome.effects[effect].node;
    MarkLostValuesLeadingTo(*end);
    for (const Node& node : graph) {
      for (const Value* result : node.results) {
        if (!lost_.contains(result)) continue;
        const std::vector<const Value*> partners = PartnersOf(result);
        if (!partners.empty()) return Refine(node, *partners.back()->node);
      }
    }
    if (end->operands.empty()) return end;
    return end->operands.back()->node;
  }

 private:
  // The values of the same source and type in the rewritten graph.
  std::vector<const Value*> PartnersOf(const Value* value) const {
    const auto found = after_.by_source.find(value->node->source);
    if (found == after_.by_source.end()) return {};
    std::vector<const Value*> partners = found->second;
    std::erase_if(partners, [&](const Value* other) { return other->type != value->type; });
    return partners;
  }

  bool Agree(const Value* value, const Value* partner) const {
    return !Difference(after_.arrays.at(partner), before_.arrays.at(value), tolerance_);
  }

  bool Survives(const Value* value) const {
    return std::ranges::any_of(PartnersOf(value),
                               [&](const Value* partner) { return Agree(value, partner); });
  }

  void MarkLostValuesLeadingTo(const Node& end) {
    absl::flat_hash_set<const Value*> seen;
    std::vector<const Node*> waiting = {&end};
    while (!waiting.empty()) {
      const Node* node = waiting.back();
      waiting.pop_back();
      for (const Value* operand : node->operands) {
        if (!seen.insert(operand).second || Survives(operand)) continue;
        lost_.insert(operand);
        waiting.push_back(operand->node);
      }
    }
  }

  // A node that was dropped has no partner, and shows as a wrong operand of the next one.
  const Node* Refine(const Node& node, const Node& partner) const {
    if (node.def != partner.def || node.operands.size() != partner.operands.size()) return &node;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Value* operand = node.operands[i];
      if (lost_.contains(operand) && operand->node->source != nullptr &&
          !Agree(operand, partner.operands[i])) {
        return operand->node;
      }
    }
    return &node;
  }

  const Trace& before_;
  const Trace& after_;
  const double tolerance_;
  absl::flat_hash_set<const Value*> lost_;
};

}  // namespace

const Node* FirstWrongNode(const Graph& before, const Graph& after, size_t effect, Target& target,
                           const Arrays& inputs, double tolerance) {
  const Trace old_values(before, target, inputs);
  const Trace new_values(after, target, inputs);
  if (!old_values.outcome.status.ok() || !new_values.outcome.status.ok()) return nullptr;
  return Search(old_values, new_values, tolerance).Run(before, effect);
}

}  // namespace geartrain
