#include "plugins/autodiff/rules.h"

#include <map>
#include <vector>

namespace geartrain::autodiff {
namespace {

// The host builds the decomposition just ahead of the node.
void ByDecomposition(const Step& step) {
  const Node node = step.node();
  sdk::Builder builder(step.emitter().graph(), node);
  const Value mark = builder.Scalar(GT_I64, 0);
  RefuseFailure(builder.status());
  std::vector<gt_value*> values(node.result_count());
  RefuseFailure(sdk::Status::Adopt(sdk::Host().node_decompose(node.raw(), values.data())));
  Tensors results;
  for (gt_value* value : values) results.push_back(step.tape().Wrap(Value(value)));
  step.ThroughNodesBetween(mark.node(), node, results);
}

void ByPlugin(const Step& step) {
  const Node node = step.node();
  std::vector<gt_value*> of_results(node.result_count());
  for (size_t i = 0; i < of_results.size(); ++i) {
    if (IsFloat(step.y(i).dtype())) of_results[i] = step.gradient(i).raw();
  }
  std::vector<gt_value*> of_operands(node.operand_count());
  const sdk::Status status = sdk::Status::Adopt(sdk::Host().node_gradient(
      node.raw(), step.emitter().source().raw(), of_results.data(), of_operands.data()));
  if (status.code() == GT_UNIMPLEMENTED && node.Has(GT_TRAIT_COMPOSITE))
    return ByDecomposition(step);
  RefuseFailure(status);
  for (size_t i = 0; i < of_operands.size(); ++i) {
    if (of_operands[i] != nullptr)
      step.Give(i, [&] { return step.tape().Wrap(Value(of_operands[i])); });
  }
}

}  // namespace

Rule FindRule(Node node) {
  static const auto* const kRules = [] {
    auto* rules = new std::map<std::string_view, Rule>();
    for (const auto family :
         {CollectiveRules, CompositeRules, ControlFlowRules, CustomRules, ElementwiseRules,
          FourierRules, LinearAlgebraRules, MovementRules, ProductRules, ReductionRules}) {
      for (const auto& rule : family()) rules->insert(rule);
    }
    return rules;
  }();
  if (node.Has(GT_TRAIT_FROM_PLUGIN)) return ByPlugin;
  const auto found = kRules->find(node.op());
  RefuseUnless(found != kRules->end(), "this op has no gradient");
  return found->second;
}

}  // namespace geartrain::autodiff
