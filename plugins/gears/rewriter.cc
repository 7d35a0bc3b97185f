// Applies each op's rule.
#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "geartrain/kit/bodies.h"
#include "geartrain/kit/status_macros.h"
#include "plugins/gears/layouts.h"
#include "plugins/gears/rules.h"

namespace geartrain::gears {
namespace {

// Whether the node masks or gives away all its geared axes, even those that it keeps apart.
bool NeedsPlainOperands(Node node, Rule rule) {
  if (node.Has(GT_TRAIT_MAY_FAIL | GT_TRAIT_PINNED | GT_TRAIT_ATTENTION)) return true;
  return rule == nullptr ? !node.Has(GT_TRAIT_ELEMENTWISE) : node.Is("update_slice");
}

// The sizes whose true values the node's bodies ask for.
Shape LiveSizesIn(Node node) {
  Shape sizes;
  for (const auto& [name, body] : node.bodies()) {
    for (const Node inner : body.nodes()) {
      if (inner.Is("live_size") && std::ranges::count(sizes, Dim(inner.GetInt("value"))) == 0)
        sizes.emplace_back(inner.GetInt("value"));
    }
  }
  return sizes;
}

// The host supplies true sizes only to the model's own graph, so bodies get them as operands.
Node PassLiveSizesIn(Padding& padding, Node node) {
  const Shape sizes = LiveSizesIn(node);
  std::vector<Value> live;
  for (const Dim size : sizes) live.push_back(padding.Live(size));
  std::vector<Value> operands = node.operands();
  operands.insert(operands.end(), live.begin(), live.end());
  return CloneWithBodies(padding.builder(), node, operands, [&](Builder& inner, sdk::Graph body) {
    const std::vector<Value> inputs = AddInputs(inner, InputsOf(body));
    const std::vector<Value> live_inputs = AddInputs(inner, live);
    AddOutputs(inner, InlineBody(inner, body, inputs));
    for (const Node copy : inner.graph().nodes()) {
      if (!copy.Is("live_size")) continue;
      const auto place = std::ranges::find(sizes, Dim(copy.GetInt("value"))) - sizes.begin();
      ReplaceNode(inner, copy, live_inputs[place].node());
    }
  });
}

// Makes one graph or body exact.
class Rewriter {
 public:
  Rewriter(sdk::Graph graph, GearedSymbols geared) : padding_(graph, std::move(geared)) {}

  absl::Status Run() {
    const sdk::Graph graph = padding_.builder().graph();
    for (const Node node : graph.nodes()) GT_RETURN_IF_ERROR(Visit(node));
    return ToAbsl(graph.EraseDeadNodes());
  }

 private:
  absl::Status Visit(Node node) {
    if (!padding_.geared().In(node)) return absl::OkStatus();
    if (node.Is("data_size")) {
      padding_.Define(node.GetInt("symbol"), node.operand(0));
      return ToAbsl(node.Erase());
    }
    padding_.MoveTo(node);
    if (node.Has(GT_TRAIT_CONTROL_FLOW)) return EnterBodies(node);
    const Value replacement = node.Is("reshape") ? layouts_.Reshape(node) : Apply(node);
    Builder& builder = padding_.builder();
    return Annotate(
        ToAbsl(replacement ? builder.Replace(node.result(), replacement) : builder.status()),
        node.Describe());
  }

  // Values go in and come out with their real elements in the corner, as those of the model do.
  absl::Status EnterBodies(Node node) {
    layouts_.Reconcile(node, /*compact_all=*/true);
    Builder& builder = padding_.builder();
    const Node exact =
        CloneWithBodies(builder, node, node.operands(), [&](Builder& inner, sdk::Graph body) {
          CopyBody(inner, body);
          inner.Fail(Rewriter(inner.graph(), padding_.geared()).Run());
        });
    if (exact) {
      ReplaceNode(builder, node, PassLiveSizesIn(padding_, exact));
      builder.Fail(exact.Erase());
    }
    return ToAbsl(builder.status());
  }

  Value Apply(Node node) {
    Rule rule = FindMovementRule(node);
    if (rule == nullptr) rule = FindArithmeticRule(node);
    const std::vector<Layouts::Layout> layouts =
        layouts_.Reconcile(node, NeedsPlainOperands(node, rule));
    const Value replacement = rule != nullptr ? rule(padding_, node) : Value();
    // Nothing is known of what else may make it fail, such as NaN.
    for (size_t i = 0;
         rule == nullptr && !node.Has(GT_TRAIT_ELEMENTWISE) && i < node.operand_count(); ++i) {
      padding_.MaskOperand(node, i, padding_.geared().AxesOf(node.operand(i)), 0);
    }
    for (size_t i = 0; i < layouts.size(); ++i)
      layouts_.Set(replacement ? replacement : node.result(i), layouts[i]);
    return replacement;
  }

  Padding padding_;
  Layouts layouts_{padding_};
};

}  // namespace

absl::Status MakePaddingHarmless(sdk::Graph graph, GearedSymbols geared) {
  return Rewriter(graph, std::move(geared)).Run();
}

}  // namespace geartrain::gears
