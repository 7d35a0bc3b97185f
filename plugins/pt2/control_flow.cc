#include "plugins/pt2/control_flow.h"

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "plugins/pt2/interpreter.h"

namespace geartrain::pt2 {
namespace {

// The items of these arguments of the node, which are lists.
Bindings ResolveLists(const Scope& scope, const FxNode& node, std::initializer_list<size_t> lists) {
  Bindings bindings;
  for (const size_t list : lists) {
    for (const Argument& item : node.inputs.at(list).value.items)
      bindings.push_back(scope.Resolve(item));
  }
  return bindings;
}

// Null for a number that is fixed or is an expression of sizes, which a body knows by itself.
Tensor OperandFor(const Binding& binding) {
  if (binding.alias != nullptr) return binding.alias->Read();
  return binding.scalar ? binding.scalar->computed : Tensor();
}

Tensors OperandsFor(Tensor condition, const Bindings& inputs) {
  Tensors operands = {condition};
  for (const Binding& input : inputs) {
    if (const Tensor operand = OperandFor(input)) operands.push_back(operand);
  }
  return operands;
}

Tensor ToCondition(Tracer& tracer, const Binding& binding) {
  RefuseUnless(!binding.empty(), "the condition is neither a tensor nor a number");
  return binding.scalar ? binding.scalar->ToTensor(tracer.emitter(), GT_BOOL)
                        : binding.alias->Read().To(GT_BOOL).Reshape({});
}

// Runs `work`, and then forgets the names of the sizes that it has found in data.
template <typename Work>
auto WithOwnNames(Tracer& tracer, const Work& work) {
  const absl::Cleanup forget = [&tracer, names = tracer.symbols().names()] {
    tracer.symbols().names() = names;
  };
  return work();
}

// The body of a branch or loop, while it is built from one of the file's graphs.
class BodyBuilder {
 public:
  BodyBuilder(Tracer& tracer, bool for_training)
      : tracer_(tracer),
        body_(tracer.emitter().graph()),
        emitter_(body_, for_training),
        random_(emitter_, tracer.random()) {
    emitter_.set_source(tracer.emitter().source());
  }

  sdk::Graph graph() const { return body_; }
  RandomSource& random() { return random_; }
  // For a scan_loop: these operands are sliced, and an input after them is the number of the step.
  void Slice(size_t first, size_t end) {
    first_sliced_ = first;
    end_sliced_ = end;
  }

  // Gives the body an input for each operand, and an output for each tensor that `translate` makes
  // of them. `source` is the graph that says how the inputs lie in memory.
  template <typename Translate>
  void Build(const Argument& source, const Bindings& outside, const Translate& translate) {
    inputs_ = AddInputs(source, outside);
    const Tracer::Destination outer = tracer_.Redirect({&emitter_, &random_});
    const absl::Cleanup leave = [&] { tracer_.Redirect(outer); };
    for (const Tensor output : WithOwnNames(tracer_, [&] { return translate(inputs_); }))
      emitter_.Create("output", {output});
  }

  bool ChangesInput(size_t index) const {
    return inputs_[index].alias != nullptr && inputs_[index].alias->written();
  }
  // Adds an output for what the input holds in the end.
  void OutputInput(size_t index) { emitter_.Create("output", {inputs_[index].alias->Read()}); }

 private:
  Bindings AddInputs(const Argument& source, Bindings inputs) {
    RefuseUnless(source.kind == Argument::kGraph && source.graph->inputs.size() == inputs.size(),
                 "the region does not match its arguments");
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor operand = OperandFor(inputs[i]);
      if (!operand) continue;
      const bool is_sliced = i >= first_sliced_ && i < end_sliced_;
      const Shape shape = SizesOf(operand, Span(is_sliced ? 1 : 0, operand.rank()));
      const Tensor input = emitter_.Op("input", {}, {{"dtype", operand.dtype()}, {"shape", shape}});
      if (i + 1 == end_sliced_)
        random_.set_step(emitter_.Op("input", {}, {{"dtype", GT_I64}, {"shape", Ints()}}));
      if (std::optional<Scalar>& scalar = inputs[i].scalar) {
        scalar->computed = input;
        continue;
      }
      Alias* inside = tracer_.NewRoot(input, &Scope(*source.graph).MetaOf(source.graph->inputs[i]));
      for (NodeWatcher* watcher : tracer_.watchers())
        watcher->PassedToBody(inputs[i].alias, inside);
      inputs[i].alias = inside;
    }
    return inputs;
  }

  Tracer& tracer_;
  sdk::Body body_;
  Emitter emitter_;
  RandomSource random_;
  Bindings inputs_;
  size_t first_sliced_ = 0;
  size_t end_sliced_ = 0;
};

void BindTensor(Tracer& tracer, Scope& scope, const Argument& name, Tensor result) {
  if (name.kind != Argument::kTensor) return;
  if (!tracer.records_gradients()) result = result.Detach();
  scope.Bind(name, {tracer.NewRoot(result, &scope.MetaOf(name))});
}

// Gives the shapes of the branch's results.
std::vector<Shape> BuildBranch(Tracer& tracer, BodyBuilder& body, const FxNode& cond,
                               const Argument& branch, const Bindings& operands,
                               Autocast autocast) {
  std::vector<Shape> shapes;
  body.Build(branch, operands, [&](const Bindings& inputs) {
    const Bindings results = TranslateGraph(tracer, branch, inputs, autocast);
    Tensors outputs;
    for (size_t i = 0; i < cond.outputs.size(); ++i) {
      if (cond.outputs[i].kind == Argument::kNone) continue;
      RefuseUnless(results.at(i).alias != nullptr,
                   "only tensors of a known shape are supported as the results of branches");
      shapes.push_back(outputs.emplace_back(results[i].alias->Read()).shape());
    }
    // A body needs an output, although this one may only assert, or change an operand.
    if (outputs.empty()) outputs.push_back(tracer.emitter().Integer(GT_I64, 0));
    return outputs;
  });
  return shapes;
}

// An operand that either branch changes in place gets its new value from a further result.
std::vector<Alias*> OutputChangedOperands(const Bindings& operands, BodyBuilder& if_true,
                                          BodyBuilder& if_false) {
  std::vector<Alias*> changed;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!if_true.ChangesInput(i) && !if_false.ChangesInput(i)) continue;
    const auto shares_storage = [&](const Binding& other) {
      return other.alias != nullptr && other.alias->root() == operands[i].alias->root();
    };
    RefuseUnless(std::ranges::count_if(operands, shares_storage) == 1,
                 "a branch may not change an operand that shares its storage with another");
    if_true.OutputInput(i);
    if_false.OutputInput(i);
    changed.push_back(operands[i].alias);
  }
  return changed;
}

}  // namespace

// The arguments are the predicate, the two branches, and a list of their inputs.
bool TranslateCond(Tracer& tracer, Scope& scope, const FxNode& node, Autocast autocast) {
  if (scope.LacksInputOf(node)) return false;
  const Binding predicate = scope.Resolve(node.inputs.at(0).value);
  const Argument& true_branch = node.inputs.at(1).value;
  const Argument& false_branch = node.inputs.at(2).value;
  const Bindings inputs = ResolveLists(scope, node, {3});
  if (predicate.scalar && predicate.scalar->fixed()) {
    const Argument& chosen = predicate.scalar->ToDouble() != 0 ? true_branch : false_branch;
    scope.BindResults(node, TranslateGraph(tracer, chosen, inputs, autocast));
    return true;
  }

  Tensors operands = OperandsFor(ToCondition(tracer, predicate), inputs);
  BodyBuilder if_true(tracer, tracer.emitter().for_training());
  BodyBuilder if_false(tracer, tracer.emitter().for_training());
  const std::vector<Shape> shapes =
      BuildBranch(tracer, if_true, node, true_branch, inputs, autocast);
  RefuseUnless(BuildBranch(tracer, if_false, node, false_branch, inputs, autocast) == shapes,
               "branches that give different shapes are not supported");
  const std::vector<Alias*> changed = OutputChangedOperands(inputs, if_true, if_false);
  if (if_true.random().has_call_key() || if_false.random().has_call_key()) {
    // The bodies take the same operands, so both get the key as their last input.
    if_true.random().CallKey();
    if_false.random().CallKey();
    operands.push_back(tracer.random().CallKey());
  }
  const Tensors results = tracer.emitter().Create(
      "case", operands, {{"if_true", if_true.graph()}, {"if_false", if_false.graph()}});
  size_t next = 0;
  for (const Argument& name : node.outputs) {
    if (name.kind != Argument::kNone) BindTensor(tracer, scope, name, results.at(next++));
  }
  next = results.size() - changed.size();
  for (Alias* operand : changed) {
    const Tensor value = results[next++];
    operand->Write(tracer.records_gradients() ? value : value.Detach(operand->Read()));
  }
  return true;
}

// The arguments are the body, and lists of what is carried, what is sliced, and further inputs. A
// map has no list of what is carried.
bool TranslateScan(Tracer& tracer, Scope& scope, const FxNode& node, Autocast autocast) {
  if (scope.LacksInputOf(node)) return false;
  const Argument& step = node.inputs.at(0).value;
  const bool carries = node.target == "higher_order.scan";
  const Bindings outside =
      carries ? ResolveLists(scope, node, {1, 2, 3}) : ResolveLists(scope, node, {1, 2});
  const size_t carried = carries ? node.inputs[1].value.items.size() : 0;
  const size_t end_sliced = carried + node.inputs[carries ? 2 : 1].value.items.size();
  RefuseUnless(end_sliced > carried &&
                   std::ranges::all_of(std::span(outside).first(end_sliced), &Binding::alias),
               "it can carry and slice only tensors, and must slice one");
  const Dim length = outside[carried].alias->Read().dim(0);
  Tensors operands = OperandsFor(tracer.emitter().Size(GT_I64, length), outside);
  operands.insert(operands.begin() + static_cast<ptrdiff_t>(1 + end_sliced),
                  tracer.emitter().Iota(length));

  BodyBuilder body(tracer, tracer.emitter().for_training());
  body.Slice(carried, end_sliced);
  body.Build(step, outside, [&](const Bindings& inputs) {
    Tensors outputs;
    for (const Binding& result : TranslateGraph(tracer, step, inputs, autocast)) {
      RefuseUnless(!result.scalar, "its body can give only tensors");
      if (result.alias != nullptr) outputs.push_back(result.alias->Read());
    }
    return outputs;
  });
  for (size_t i = 0; i < outside.size(); ++i)
    RefuseUnless(!body.ChangesInput(i), "a loop may not change its operands in place");
  if (body.random().has_call_key()) operands.push_back(tracer.random().CallKey());
  const Tensors results = tracer.emitter().Create("scan_loop", operands,
                                                  {{"body", body.graph()},
                                                   {"length", length},
                                                   {"carried", carried},
                                                   {"sliced", end_sliced - carried + 1}});
  size_t next = 0;
  for (const Argument& name : node.outputs) {
    if (name.kind != Argument::kNone) BindTensor(tracer, scope, name, results.at(next++));
  }
  return true;
}

// The arguments are the test, the body, a list of what is carried, and a list of further inputs.
bool TranslateWhile(Tracer& tracer, Scope& scope, const FxNode& node, Autocast autocast) {
  if (scope.LacksInputOf(node)) return false;
  const auto test = [&](const Bindings& values) {
    return WithOwnNames(tracer, [&] {
      return ToCondition(tracer,
                         TranslateGraph(tracer, node.inputs.at(0).value, values, autocast).at(0));
    });
  };
  const Argument& step = node.inputs.at(1).value;
  const Bindings outside = ResolveLists(scope, node, {2, 3});
  const Tensors operands = OperandsFor(test(outside), outside);

  // The body holds one iteration, and the test for the next. No gradient goes through it.
  BodyBuilder body(tracer, /*for_training=*/false);
  body.random().Forbid();
  body.Build(step, outside, [&](const Bindings& inputs) {
    Bindings next = TranslateGraph(tracer, step, inputs, autocast);
    const size_t carried = next.size();
    RefuseUnless(carried == node.outputs.size() && carried <= inputs.size(),
                 "the body does not give what the loop carries");
    next.insert(next.end(), inputs.begin() + std::ssize(next), inputs.end());
    Tensors outputs = {test(next)};
    for (size_t i = 0; i < carried; ++i) {
      RefuseUnless(inputs[i].alias != nullptr && next[i].alias != nullptr,
                   "a loop can carry only tensors");
      outputs.push_back(next[i].alias->Read());
    }
    return outputs;
  });
  for (size_t i = 0; i < outside.size(); ++i)
    RefuseUnless(!body.ChangesInput(i), "a loop may not change its operands in place");
  const Tensors results = tracer.emitter().Create("loop", operands, {{"body", body.graph()}});
  for (size_t i = 0; i < results.size(); ++i)
    BindTensor(tracer, scope, node.outputs[i], results[i]);
  return true;
}

}  // namespace geartrain::pt2
