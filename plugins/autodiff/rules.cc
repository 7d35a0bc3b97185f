#include "plugins/autodiff/rules.h"

#include <map>

namespace geartrain::autodiff {
namespace {

void ByPlugin(const Step& step) {
  const Node node = step.node();
  std::vector<gt_value*> of_results(node.result_count());
  for (size_t i = 0; i < of_results.size(); ++i) {
    if (IsFloat(step.y(i).dtype())) of_results[i] = step.gradient(i).raw();
  }
  std::vector<gt_value*> of_operands(node.operand_count());
  const sdk::Status status = sdk::Status::Adopt(sdk::Host().node_gradient(
      node.raw(), step.emitter().source().raw(), of_results.data(), of_operands.data()));
  if (!status.ok()) Refuse(status.message());
  for (size_t i = 0; i < of_operands.size(); ++i) {
    if (of_operands[i] != nullptr)
      step.Give(i, [&] { return step.tape().Wrap(Value(of_operands[i])); });
  }
}

}  // namespace

Rule FindRule(Node node) {
  static const auto* const kRules = [] {
    auto* rules = new std::map<std::string_view, Rule>();
    for (const auto family : {CompositeRules, ElementwiseRules, LinearAlgebraRules, MovementRules,
                              ProductRules, ReductionRules}) {
      for (const auto& rule : family()) rules->insert(rule);
    }
    return rules;
  }();
  if (node.op().find('.') != std::string_view::npos) return ByPlugin;
  const auto found = kRules->find(node.op());
  RefuseUnless(found != kRules->end(), "this op has no gradient");
  return found->second;
}

}  // namespace geartrain::autodiff
