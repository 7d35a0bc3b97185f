#include "backends/cpu/fused/expression.h"

#include <unordered_map>
#include <utility>

namespace geartrain::cpu {

Expression Expression::CopyOf(const Access& source) {
  return {{source}, {{"copy", {{Term::kLeaf, 0}}, source.dtype, source.dtype}}};
}

std::optional<Expression> Expression::Of(const Region& region) {
  if (const std::optional<Access> source = region.ResultAsView()) return CopyOf(*source);

  Expression expression;
  std::unordered_map<sdk::Value, Term> computed;
  for (const sdk::Node node : region.nodes()) {
    const sdk::Value result = node.result();
    if (node.Has(GT_TRAIT_VIEW)) {
      const auto operand = computed.find(node.operand(0));
      if (operand == computed.end()) continue;
      if (!node.Is("reshape")) return std::nullopt;
      computed.emplace(result, Term(operand->second));
      continue;
    }
    if (result.element_count() != region.result().element_count()) return std::nullopt;
    if (node == region.anchor()) {
      computed.emplace(result, Term{Term::kAnchor});
      continue;
    }
    Operation operation{std::string(node.op()), {}, node.operands().back().dtype(), result.dtype()};
    if (node.Is("gelu") && node.GetFlag("tanh")) operation.op = "gelu_tanh";
    for (size_t index = 0; index < node.operand_count(); ++index) {
      if (const auto known = computed.find(node.operand(index)); known != computed.end()) {
        operation.args.push_back(known->second);
        continue;
      }
      std::optional<Access> leaf = region.Operand(node, index);
      if (!leaf) return std::nullopt;
      leaf->view = leaf->view.BroadcastTo(result.sizes());
      operation.args.push_back({Term::kLeaf, expression.leaves.size()});
      expression.leaves.push_back(*std::move(leaf));
    }
    computed.emplace(result, Term{Term::kOperation, expression.operations.size()});
    expression.operations.push_back(std::move(operation));
  }

  const size_t count = expression.operations.size();
  const Term last = count == 0 ? Term{Term::kAnchor} : Term{Term::kOperation, count - 1};
  const auto result = computed.find(region.result());
  if (result == computed.end() || result->second != last) return std::nullopt;
  return expression;
}

}  // namespace geartrain::cpu
