// The gradient of a `case` is another `case` on the same condition, and that of a `scan_loop` is
// one in the other direction. Each of their bodies computes the forward body again and walks it
// backwards, so nothing is kept from the forward pass but what went into it.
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

// Computes the body from `inputs`, which the builder's graph has, and gives the gradients of some.
Tensors BuildBackward(sdk::Builder& builder, Tape& tape, sdk::Graph body,
                      const std::vector<Value>& inputs, const std::vector<Value>& of_results,
                      const GradientPlaces& places, sdk::Source source) {
  const std::vector<Value> outputs = InlineBody(builder, body, inputs, source);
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
  Tensors gradients;
  for (const size_t i : places.results) results.push_back(tape.Wrap(outputs[i]));
  for (const Value gradient : of_results) gradients.push_back(tape.Wrap(gradient));
  for (const size_t i : places.inputs) tape.Want(inputs[i]);
  tape.emitter().set_source(source);
  tape.Sweep(nodes, results, gradients);
  // As in PyTorch, an operand that the body does not use gets zeros.
  tape.emitter().set_source(source);
  Tensors of_inputs;
  for (const size_t i : places.inputs) of_inputs.push_back(tape.Total(inputs[i]));
  return of_inputs;
}

std::vector<Value> Picked(const std::vector<Value>& values, const std::vector<size_t>& places) {
  std::vector<Value> picked;
  picked.reserve(places.size());
  for (const size_t i : places) picked.push_back(values[i]);
  return picked;
}

// The new body takes the branch's inputs, and then the gradients of its results.
void BuildBackwardBranch(sdk::Builder& builder, sdk::Graph branch, const GradientPlaces& places,
                         const Step& step) {
  Tape tape(builder.graph(), step.tape());
  const std::vector<Value> inputs = AddInputs(builder, InputsOf(branch));
  const std::vector<Value> gradients =
      AddInputs(builder, Picked(OutputsOf(branch), places.results));
  for (const Tensor gradient :
       BuildBackward(builder, tape, branch, inputs, gradients, places, step.emitter().source()))
    tape.emitter().Create("output", {gradient});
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
        BuildBackwardBranch(inner, branch, places, step);
      });
  RefuseFailure(builder.status());
  for (size_t i = 0; i < places.inputs.size(); ++i)
    step.Give(places.inputs[i] + 1, [&] { return step.tape().Wrap(backward.result(i)); });
}

// The backward loop carries the gradients of what was carried, and then the running gradients of
// the whole operands. It slices what each step was given, and the gradients of what each gave.
class LoopGradient {
 public:
  explicit LoopGradient(const Step& step)
      : step_(step),
        node_(step.node()),
        carried_(CarriedCount(node_)),
        first_whole_(carried_ + SlicedCount(node_)) {
    for (size_t i = 0; i + 1 < node_.operand_count(); ++i) {
      if (i < carried_ ? IsFloat(node_.result(i).dtype()) : step.Wants(i + 1))
        (i < carried_ ? floats_ : i < first_whole_ ? sliced_ : whole_).push_back(i);
    }
    for (size_t i = carried_; i < node_.result_count(); ++i) {
      if (step.tape().Find(node_.result(i)) != nullptr) stacked_.push_back(i);
    }
  }

  void Give() const {
    std::vector<Value> operands = {node_.operand(0)};
    for (const size_t i : floats_) operands.push_back(step_.gradient(i));
    for (const size_t i : whole_) operands.push_back(ZerosLike(step_.x(i + 1)));
    for (const size_t i : stacked_) operands.push_back(step_.gradient(i));
    const std::vector<Value> arguments = BodyArguments(node_);
    operands = Join(operands, KeepCarriedValues());
    operands.insert(operands.end(), arguments.begin() + static_cast<ptrdiff_t>(carried_),
                    arguments.end());
    sdk::Builder builder(step_.emitter().graph());
    builder.set_source(step_.emitter().source());
    const Node backward = CloneWithBodies(
        builder, node_, operands, [&](sdk::Builder& inner, sdk::Graph body) { Build(inner, body); },
        {{"carried", floats_.size() + whole_.size()},
         {"sliced", stacked_.size() + first_whole_},
         {"reverse", !node_.GetFlag("reverse")}});
    RefuseFailure(builder.status());
    const std::vector<size_t> order = InputOrder();
    for (size_t i = 0; i < order.size(); ++i)
      step_.Give(order[i] + 1, [&] { return step_.tape().Wrap(backward.result(i)); });
  }

 private:
  // Of the backward loop's results.
  std::vector<size_t> InputOrder() const { return Join(Join(floats_, whole_), sliced_); }

  // Puts a loop in the forward one's place that also gives what each step was handed.
  std::vector<Value> KeepCarriedValues() const {
    if (carried_ == 0) return {};
    sdk::Builder builder(step_.emitter().graph(), node_);
    const Node keeping = CloneWithBodies(
        builder, node_, node_.operands(), [&](sdk::Builder& inner, sdk::Graph body) {
          std::vector<Value> inputs = AddInputs(inner, InputsOf(body));
          AddOutputs(inner, InlineBody(inner, body, inputs));
          inputs.resize(carried_);
          AddOutputs(inner, inputs);
        });
    RefuseFailure(builder.status());
    for (size_t i = 0; i < node_.result_count(); ++i)
      RefuseFailure(node_.result(i).ReplaceUsesWith(keeping.result(i)));
    const std::vector<Value> results = keeping.results();
    return {results.end() - static_cast<ptrdiff_t>(carried_), results.end()};
  }

  void Build(sdk::Builder& builder, sdk::Graph body) const {
    Tape tape(builder.graph(), step_.tape());
    const std::vector<Value> of_carried = AddInputs(builder, Picked(InputsOf(body), floats_));
    const std::vector<Value> totals = AddInputs(builder, Picked(InputsOf(body), whole_));
    const std::vector<Value> of_stacked = AddInputs(builder, Picked(OutputsOf(body), stacked_));
    const std::vector<Value> inputs = AddInputs(builder, InputsOf(body));
    Tensors gradients =
        BuildBackward(builder, tape, body, inputs, Join(of_carried, of_stacked),
                      {Join(floats_, stacked_), InputOrder()}, step_.emitter().source());
    for (size_t i = 0; i < totals.size(); ++i) {
      Tensor& gradient = gradients[floats_.size() + i];
      gradient = gradient + tape.Wrap(totals[i]);
    }
    for (const Tensor gradient : gradients) tape.emitter().Create("output", {gradient});
    RefuseFailure(builder.graph().EraseDeadNodes());
  }

  const Step& step_;
  Node node_;
  size_t carried_;
  size_t first_whole_;
  // The places, among the body's inputs, of the carried floats and of the wanted other operands.
  std::vector<size_t> floats_;
  std::vector<size_t> sliced_;
  std::vector<size_t> whole_;
  // Those of the stacked results that have a gradient.
  std::vector<size_t> stacked_;
};

}  // namespace

Rules ControlFlowRules() {
  return {{"case", Case}, {"scan_loop", [](const Step& step) { LoopGradient(step).Give(); }}};
}

}  // namespace geartrain::autodiff
