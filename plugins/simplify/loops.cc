// Moves a loop's constant operands into its body, where they can be folded and packed.
#include <algorithm>
#include <cstddef>
#include <unordered_map>
#include <vector>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {

std::vector<Value> SinkConstantsIntoLoop(Builder& builder, Node loop) {
  const std::vector<Value> given = loop.operands();
  const auto invariants = given.begin() + 1 + static_cast<ptrdiff_t>(loop.result_count());
  if (std::none_of(invariants, given.end(), IsConstant)) return {};

  const sdk::Body body(builder.graph());
  Builder inner(body);
  std::vector<Value> operands = {given[0]};
  auto next = given.begin() + 1;
  std::unordered_map<Value, Value> copies;
  for (const Node node : loop.GetGraph("body").nodes()) {
    Node model = node;
    if (node.Is("input")) {
      if (next >= invariants && IsConstant(*next)) {
        model = next->node();
      } else {
        operands.push_back(*next);
      }
      ++next;
    }
    std::vector<Value> inputs = node.operands();
    for (Value& input : inputs) input = copies[input];
    inner.set_source(model.source());
    const Node copy = inner.Clone(model, inputs);
    for (size_t i = 0; copy && i < node.result_count(); ++i)
      copies[node.result(i)] = copy.result(i);
  }
  builder.Fail(inner.status());
  const Node rebuilt = builder.Create("loop", operands, {{"body", sdk::Graph(body)}});
  return rebuilt ? rebuilt.results() : std::vector<Value>();
}

}  // namespace geartrain::simplify
