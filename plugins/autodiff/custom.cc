// A gradient that the model gives itself. Its nodes are in the graph already, and read stand-ins
// for the gradients of the results. The rule copies them with the real ones.
#include <cstddef>
#include <vector>

#include "plugins/autodiff/rules.h"

namespace geartrain::autodiff {
namespace {

void CustomGradient(const Step& step) {
  const Node custom = step.node();
  absl::flat_hash_map<Value, Value> copies;
  for (size_t i = 0; i < custom.result_count(); ++i) {
    Value stand_in = custom.operand(2 * i + 1);
    while (stand_in.node().Is("detach")) stand_in = stand_in.node().operand(0);
    RefuseUnless(stand_in.node().Is("incoming_gradient"), "a result has no incoming_gradient");
    copies[stand_in] = step.gradient(i);
  }
  const auto real = [&](Value value) { return copies.contains(value) ? copies[value] : value; };

  sdk::Builder builder(step.emitter().graph());
  builder.set_source(step.emitter().source());
  for (Node node = builder.graph().first_node(); node != custom; node = node.next()) {
    std::vector<Value> operands = node.operands();
    for (Value& operand : operands) operand = real(operand);
    if (operands == node.operands() || node.Has(GT_TRAIT_PINNED)) continue;
    const Node copy = builder.Clone(node, operands);
    RefuseFailure(builder.status());
    for (size_t i = 0; i < node.result_count(); ++i) copies[node.result(i)] = copy.result(i);
  }
  for (size_t i = 2 * custom.result_count(); i < custom.operand_count(); i += 2)
    step.Give(i, [&] { return step.tape().Wrap(real(custom.operand(i + 1))); });
}

}  // namespace

Rules CustomRules() { return {{"custom_gradient", CustomGradient}}; }

}  // namespace geartrain::autodiff
