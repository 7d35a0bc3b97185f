// The gradient of a `case` is another `case` on the same condition. Each of its bodies computes a
// branch again and walks it backwards, so nothing is kept from the forward pass but the operands.
#include <cstddef>
#include <vector>

#include "geartrain/kit/bodies.h"
#include "plugins/autodiff/rules.h"

namespace geartrain::autodiff {
namespace {

// The places of the results that have a gradient, and of the bodies' inputs that want one.
struct GradientPlaces {
  std::vector<size_t> results;
  std::vector<size_t> inputs;
};

// The new body takes the branch's inputs, and then the gradients of its results.
void BuildBackwardBody(sdk::Builder& builder, sdk::Graph branch, const GradientPlaces& places,
                       const Step& step) {
  const sdk::Source source = step.emitter().source();
  Tape tape(builder.graph(), step.tape());
  const std::vector<Value> inputs = AddInputs(builder, InputsOf(branch));
  const std::vector<Value> forward_outputs = OutputsOf(branch);
  Tensors gradients;
  for (const size_t i : places.results)
    gradients.push_back(tape.Wrap(AddInput(builder, forward_outputs[i])));
  const std::vector<Value> outputs = InlineBody(builder, branch, inputs, source);
  RefuseFailure(builder.status());

  std::vector<Node> nodes;
  for (const Node node : builder.graph().nodes()) {
    if (node.Is("assert") && node.result().use_count() == 0) {
      RefuseFailure(node.Erase());  // The forward pass has checked it.
    } else if (!node.Is("input")) {
      nodes.push_back(node);
    }
  }
  Tensors results;
  for (const size_t i : places.results) results.push_back(tape.Wrap(outputs[i]));
  for (const size_t i : places.inputs) tape.Want(inputs[i]);
  tape.emitter().set_source(source);
  tape.Sweep(nodes, results, gradients);
  // As in PyTorch, an operand that the branch does not use gets zeros.
  tape.emitter().set_source(source);
  for (const size_t i : places.inputs) tape.emitter().Create("output", {tape.Total(inputs[i])});
  RefuseFailure(builder.graph().EraseDeadNodes());
}

void Case(const Step& step) {
  const Node node = step.node();
  GradientPlaces places;
  std::vector<Value> operands = node.operands();
  for (size_t i = 0; i < node.result_count(); ++i) {
    if (step.tape().Find(node.result(i)) == nullptr) continue;
    places.results.push_back(i);
    operands.push_back(step.gradient(i));
  }
  for (size_t i = 1; i < node.operand_count(); ++i) {
    if (step.Wants(i)) places.inputs.push_back(i - 1);
  }
  sdk::Builder builder(step.emitter().graph());
  builder.set_source(step.emitter().source());
  const Node backward =
      CloneWithBodies(builder, node, operands, [&](sdk::Builder& inner, sdk::Graph branch) {
        BuildBackwardBody(inner, branch, places, step);
      });
  RefuseFailure(builder.status());
  for (size_t i = 0; i < places.inputs.size(); ++i)
    step.Give(places.inputs[i] + 1, [&] { return step.tape().Wrap(backward.result(i)); });
}

}  // namespace

Rules ControlFlowRules() { return {{"case", Case}}; }

}  // namespace geartrain::autodiff
