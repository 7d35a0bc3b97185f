// Leaves a graph whose outputs are the loss, and then the gradient of each weight that it depends
// on.
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "geartrain/kit/bodies.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/autodiff/tape.h"

namespace geartrain::autodiff {
namespace {

// Erases the outputs, and gives them.
std::vector<Value> TakeOutputs(sdk::Graph graph) {
  std::vector<Value> outputs;
  for (const Node node : graph.nodes()) {
    if (!node.Is("output")) continue;
    outputs.push_back(node.operand(0));
    RefuseFailure(node.Erase());
  }
  return outputs;
}

// Adds the gradients as outputs, and gives the names of their weights.
std::vector<std::string> AddGradients(sdk::Graph graph, const std::vector<Node>& forward,
                                      Value loss) {
  Tape tape(graph);
  const Tensor given = tape.Wrap(loss);
  tape.BuildFor(given.node());
  tape.Sweep(forward, {given}, {given.Real(1)});
  std::vector<std::string> names;
  for (const Node node : forward) {
    if (!node.Is("state") || tape.Find(node.result()) == nullptr) continue;
    tape.BuildFor(node);
    tape.emitter().Create("output", {tape.Total(node.result())});
    names.emplace_back(node.GetString("name"));
  }
  return names;
}

void Differentiate(sdk::Graph graph, sdk::Context context) {
  const std::vector<Value> outputs = TakeOutputs(graph);
  RefuseUnless(
      !outputs.empty() && IsFloat(outputs[0].dtype()) && sdk::ElementCount(outputs[0].shape()) == 1,
      "the model's first result must be its loss: one floating-point number");
  const std::vector<Node> forward = graph.nodes();
  Emitter emitter(graph);
  emitter.set_source(outputs[0].node().source());
  emitter.Create("output", {Tensor(outputs[0], &emitter).Reshape({})});

  // The outputs after the loss may be its terms, whose gradients are wanted one by one.
  const bool has_terms = !context.Read<sdk::record::LossTerm>().empty();
  const std::vector<Value> losses =
      has_terms ? std::vector(outputs.begin() + 1, outputs.end()) : std::vector{outputs[0]};
  std::vector<sdk::record::Gradient> names;
  std::vector<sdk::record::GradientTerm> terms;
  for (size_t term = 0; term < losses.size(); ++term) {
    for (const std::string& name : AddGradients(graph, forward, losses[term])) {
      names.push_back({name});
      terms.push_back({static_cast<int64_t>(term)});
    }
  }
  RefuseUnless(!names.empty(), "the loss depends on no weight that requires a gradient");
  context.Leave(names);
  if (has_terms) context.Leave(terms);
}

// Removes `detach`, `fan_out` and `custom_gradient`, which have done their work and would stand in
// other passes' way.
sdk::Status RemoveGradientMarks(sdk::Graph graph) {
  for (const Node node : graph.nodes()) {
    if (node.Has(GT_TRAIT_IDENTITY) && !node.Has(GT_TRAIT_PINNED))
      GT_RETURN_IF_ERROR(node.result().ReplaceUsesWith(node.operand(0)));
    for (size_t i = 0; node.Is("custom_gradient") && i < node.result_count(); ++i)
      GT_RETURN_IF_ERROR(node.result(i).ReplaceUsesWith(node.operand(2 * i)));
    if (!node.Has(GT_TRAIT_CONTROL_FLOW)) continue;
    sdk::Builder builder(graph, node);
    const auto copy_without = [](sdk::Builder& inner, sdk::Graph body) {
      CopyBody(inner, body);
      inner.Fail(RemoveGradientMarks(inner.graph()));
    };
    ReplaceNode(builder, node, CloneWithBodies(builder, node, node.operands(), copy_without));
    if (!builder.status().ok()) return builder.status();
  }
  GT_RETURN_IF_ERROR(graph.EraseDeadNodes());
  for (const Node node : graph.nodes()) {
    if (!node.Is("incoming_gradient")) continue;
    return {GT_UNIMPLEMENTED, node.Describe() +
                                  ": this backward changes a buffer, checks a gradient or "
                                  "reads a weight that ranks have split, which is not supported"};
  }
  return {};
}

class Autodiff : public sdk::Pass {
 public:
  static constexpr char kName[] = "autodiff";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    try {
      Differentiate(graph, context());
    } catch (const Refusal& refusal) {
      return {GT_UNIMPLEMENTED, refusal.what()};
    }
    return RemoveGradientMarks(graph);
  }
};

GEARTRAIN_REGISTER_PASS(Autodiff);

}  // namespace
}  // namespace geartrain::autodiff
