#include "plugins/pt2/interpreter.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "plugins/pt2/branch.h"
#include "plugins/pt2/ops/table.h"
#include "plugins/pt2/outline.h"

namespace geartrain::pt2 {
namespace {

// Checks a result against its recorded type, and gives it the file's expressions for its sizes.
// Where they might differ from ours, the rest of the program is only right if they do not.
Alias* Conform(Call& call, Alias* alias, const TensorType& recorded) {
  const Tensor value = alias->Read();
  if (value.dtype() == recorded.dtype && value.shape() == recorded.shape) return alias;
  const std::string message =
      absl::StrCat(call.node().name, " gives ", TensorType{value.dtype(), value.shape()}.text(),
                   ", where the export relied on ", recorded.text());
  const bool loses_axis = call.added_axis() && recorded.shape.empty();
  if (value.dtype() != recorded.dtype) Refuse(message);
  if (value.rank() != std::ssize(recorded.shape) && !loses_axis) Refuse(message);
  for (int64_t axis = 0; axis < std::ssize(recorded.shape); ++axis) {
    call.emitter().Require(Equal(value.dim(axis), recorded.shape[axis]), message);
  }
  return call.tracer().NewView(alias, ReshapeView(recorded.shape));
}

// Redirects the result of an in-place or out= operator into the argument that receives it.
void WriteBack(Call& call, bool in_place, Results& results) {
  if (!in_place && !call.Has("out")) return;
  Alias* receiver = in_place ? call.GetAlias(0) : call.GetAlias("out");
  Result& result = results.at(0);
  if (in_place && result.alias != nullptr) {
    RefuseUnless(result.alias == receiver || !receiver->external(),
                 "changing the shape of an input or weight in place is not supported");
    return;
  }
  const Tensor value = result.alias != nullptr ? result.alias->Read() : result.tensor;
  const Tensor old = receiver->Read();
  const Tensor written = value.Reshape(old.shape());
  receiver->Write(call.tracer().records_gradients() ? written
                                                    : written.To(old.dtype()).Detach(old));
  result = receiver;
}

// An argument that the operator hands back as it is keeps its gradient.
Alias* WithoutGradient(Call& call, Alias* result) {
  const auto is_result = [&](const NamedArgument& input) {
    return call.scope().Resolve(input.value).alias == result;
  };
  if (call.tracer().records_gradients() || !call.emitter().for_training() ||
      std::ranges::any_of(call.node().inputs, is_result)) {
    return result;
  }
  return call.tracer().NewView(result, DetachedView());
}

bool LacksInput(const Scope& scope, const FxNode& node) {
  return std::any_of(node.inputs.begin(), node.inputs.end(),
                     [&](const NamedArgument& input) { return scope.Lacks(input.value); });
}

// Gives false, with no complaint, if the node depends on a refused value that has no stand-in.
bool TranslateOperator(Tracer& tracer, Scope& scope, const FxNode& node, Autocast autocast) {
  const Operator op = FindOperator(node.target);
  if (LacksInput(scope, node)) return false;
  const std::optional<Scope> casts =
      autocast ? CastArguments(tracer, scope, node, *autocast) : std::nullopt;
  Call call(tracer, casts ? *casts : scope, node, op.name);
  // A result that the IR cannot hold is the likeliest cause of any other complaint.
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].kind == Argument::kTensor) call.ResultType(i);
  }
  Results results = (*op.translation)(call);
  WriteBack(call, op.in_place, results);
  call.RefuseUnreadArguments();
  for (size_t i = 0; i < std::max(node.outputs.size(), results.size()); ++i) {
    const Argument& name = node.outputs.at(i);
    if (name.kind == Argument::kTensor) {
      const Result& result = results.at(i);
      RefuseUnless(!result.scalar, "a number stands where a tensor belongs");
      Alias* alias =
          result.alias ? result.alias : tracer.NewRoot(result.tensor, &call.ResultMeta(i));
      scope.Bind(name, {Conform(call, WithoutGradient(call, alias), call.ResultType(i))});
    } else if (name.kind == Argument::kSymbolic) {
      RefuseUnless(results.at(i).scalar.has_value(), "a tensor stands where a number belongs");
      scope.Bind(name, {.scalar = results[i].scalar});
    }
  }
  return true;
}

using Bindings = std::vector<Binding>;

Bindings TranslateBody(Tracer& tracer, const Argument& body, const Bindings& inputs,
                       Autocast autocast) {
  RefuseUnless(body.kind == Argument::kGraph && body.graph->inputs.size() == inputs.size(),
               "the region does not match its arguments");
  Scope inner(*body.graph);
  for (size_t i = 0; i < inputs.size(); ++i) inner.Bind(body.graph->inputs[i], inputs[i]);
  TranslateNodes(tracer, inner, autocast);
  Bindings results;
  for (const Argument& output : body.graph->outputs) results.push_back(inner.Resolve(output));
  return results;
}

void BindResults(Scope& scope, const FxNode& node, const Bindings& results) {
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].kind != Argument::kNone) scope.Bind(node.outputs[i], results.at(i));
  }
}

// A region's arguments are its settings, its graph, and then the graph's inputs.
void InlineRegion(Tracer& tracer, Scope& scope, const FxNode& node, size_t setting_count,
                  Autocast autocast) {
  Bindings inputs;
  for (size_t i = setting_count + 1; i < node.inputs.size(); ++i) {
    inputs.push_back(scope.Resolve(node.inputs[i].value));
  }
  BindResults(scope, node,
              TranslateBody(tracer, node.inputs.at(setting_count).value, inputs, autocast));
}

// For a branch that runs whether or not it is taken, and so must leave no mark.
Bindings TranslateBranch(Tracer& tracer, const Argument& body, const Bindings& inputs, Tensor taken,
                         Autocast autocast) {
  const sdk::Source source = taken.emitter().source();
  // Views catch up with earlier writes now, or the nodes that do so would count as the branch's.
  std::vector<std::pair<const Alias*, int64_t>> writes;
  for (const Binding& input : inputs) {
    if (input.alias == nullptr) continue;
    input.alias->Read();
    writes.emplace_back(input.alias, input.alias->write_count());
  }
  const sdk::Node start = tracer.emitter().Op("size", {}, {{"value", 0}}).node();
  Bindings results = TranslateBody(tracer, body, inputs, autocast);
  tracer.emitter().set_source(source);
  for (const auto& [alias, count] : writes) {
    RefuseUnless(alias->write_count() == count,
                 "both branches are computed, so neither may change an operand or buffer");
  }
  for (const Binding& result : results) {
    if (result.alias != nullptr) result.alias->Read();
  }
  Disarm(start, taken);
  return results;
}

// The arguments are the predicate, the two branches, and a list of their inputs.
bool TranslateCond(Tracer& tracer, Scope& scope, const FxNode& node, Autocast autocast) {
  if (LacksInput(scope, node)) return false;
  const Binding predicate = scope.Resolve(node.inputs.at(0).value);
  RefuseUnless(!predicate.empty(), "the predicate is neither a tensor nor a number");
  const Argument& if_true = node.inputs.at(1).value;
  const Argument& if_false = node.inputs.at(2).value;
  Bindings inputs;
  for (const Argument& item : node.inputs.at(3).value.items) inputs.push_back(scope.Resolve(item));
  if (predicate.scalar && predicate.scalar->fixed()) {
    const Argument& chosen = predicate.scalar->ToDouble() != 0 ? if_true : if_false;
    BindResults(scope, node, TranslateBody(tracer, chosen, inputs, autocast));
    return true;
  }

  const Tensor holds = predicate.scalar ? predicate.scalar->ToTensor(tracer.emitter(), GT_BOOL)
                                        : predicate.alias->Read().To(GT_BOOL).Reshape({});
  const Bindings first = TranslateBranch(tracer, if_true, inputs, holds, autocast);
  const Bindings second = TranslateBranch(tracer, if_false, inputs, ~holds, autocast);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].kind == Argument::kNone) continue;
    RefuseUnless(first.at(i).alias != nullptr && second.at(i).alias != nullptr,
                 "only tensors of a known shape are supported as the results of branches");
    const Tensor a = first[i].alias->Read();
    const Tensor b = second[i].alias->Read();
    RefuseUnless(a.shape() == b.shape(), "branches that give different shapes are not supported");
    scope.Bind(node.outputs[i],
               {tracer.NewRoot(Where(holds, a, b), &scope.MetaOf(node.outputs[i]))});
  }
  return true;
}

Tensor ConditionOf(Tracer& tracer, const Argument& test, const Bindings& inputs,
                   Autocast autocast) {
  const sdk::Source source = tracer.emitter().source();
  const Binding result = TranslateBody(tracer, test, inputs, autocast).at(0);
  tracer.emitter().set_source(source);
  RefuseUnless(!result.empty(), "the condition is neither a tensor nor a number");
  return result.scalar ? result.scalar->ToTensor(tracer.emitter(), GT_BOOL)
                       : result.alias->Read().To(GT_BOOL).Reshape({});
}

// Fills a loop's body with one iteration, and the test for the next.
void TranslateIteration(Tracer& inner, const FxNode& node, Bindings inputs, Autocast autocast) {
  Emitter& emitter = inner.emitter();
  const sdk::Source source = emitter.source();
  for (Binding& input : inputs) {
    if (input.alias == nullptr) continue;
    const Tensor outside = input.alias->Read();
    input.alias = inner.NewRoot(
        emitter.Op("input", {}, {{"dtype", outside.dtype()}, {"shape", outside.shape()}}),
        input.alias->root_meta());
  }
  Bindings next = TranslateBody(inner, node.inputs.at(1).value, inputs, autocast);
  emitter.set_source(source);
  const size_t carried = next.size();
  RefuseUnless(carried == node.outputs.size() && carried <= inputs.size(),
               "the body does not give what the loop carries");
  next.insert(next.end(), inputs.begin() + std::ssize(next), inputs.end());
  emitter.Create("output", {ConditionOf(inner, node.inputs.at(0).value, next, autocast)});
  for (size_t i = 0; i < carried; ++i) {
    RefuseUnless(inputs[i].alias != nullptr && next[i].alias != nullptr,
                 "a loop can carry only tensors");
    emitter.Create("output", {next[i].alias->Read()});
  }
  for (const Binding& input : inputs) {
    RefuseUnless(input.alias == nullptr || !input.alias->written(),
                 "a loop may not change its operands in place");
  }
}

// The arguments are the test, the body, a list of what is carried, and a list of further inputs.
bool TranslateWhile(Tracer& tracer, Scope& scope, const FxNode& node, Autocast autocast) {
  if (LacksInput(scope, node)) return false;
  Bindings inputs;
  for (const size_t list : {2, 3}) {
    for (const Argument& item : node.inputs.at(list).value.items)
      inputs.push_back(scope.Resolve(item));
  }
  Tensors operands = {ConditionOf(tracer, node.inputs.at(0).value, inputs, autocast)};
  for (const Binding& input : inputs) {
    if (input.alias != nullptr) operands.push_back(input.alias->Read());
  }
  const sdk::Body body(tracer.emitter().graph());
  Tracer inner(tracer, body);
  inner.emitter().set_source(tracer.emitter().source());
  TranslateIteration(inner, node, inputs, autocast);
  const Tensors results = tracer.emitter().Create("loop", operands, {{"body", sdk::Graph(body)}});
  for (size_t i = 0; i < results.size(); ++i) {
    const Argument& name = node.outputs[i];
    const Tensor result = tracer.records_gradients() ? results[i] : results[i].Detach();
    if (name.kind == Argument::kTensor)
      scope.Bind(name, {tracer.NewRoot(result, &scope.MetaOf(name))});
  }
  return true;
}

bool Translate(Tracer& tracer, Scope& scope, const FxNode& node, Autocast autocast) {
  if (node.target == "higher_order.wrap_with_set_grad_enabled") {
    const bool outside =
        std::exchange(tracer.records_gradients(), node.inputs.at(0).value.integer != 0);
    const absl::Cleanup leave = [&] { tracer.records_gradients() = outside; };
    InlineRegion(tracer, scope, node, 1, autocast);
    return true;
  }
  if (node.target == "higher_order.wrap_with_autocast") {
    InlineRegion(tracer, scope, node, 4, EnterAutocast(node, autocast));
    return true;
  }
  if (node.target == "higher_order.cond") return TranslateCond(tracer, scope, node, autocast);
  if (node.target == "higher_order.while_loop")
    return TranslateWhile(tracer, scope, node, autocast);
  return TranslateOperator(tracer, scope, node, autocast);
}

// Layer dropout draws a number even in eval mode, and then does not read it.
std::set<std::string_view> UnreadDraws(const FxGraph& graph) {
  std::set<std::string_view> draws;
  std::vector<const char*> read;
  for (const FxNode& node : graph.nodes) {
    if (node.target == "aten.rand.default" && node.outputs.size() == 1)
      draws.insert(node.outputs[0].text);
    for (const NamedArgument& input : node.inputs) CollectNames(input.value, read);
  }
  for (const Argument& output : graph.outputs) CollectNames(output, read);
  for (const char* name : read) draws.erase(name);
  return draws;
}

}  // namespace

void TranslateNodes(Tracer& tracer, Scope& scope, Autocast autocast) {
  const std::set<std::string_view> unread = UnreadDraws(scope.graph());
  for (const FxNode& node : scope.graph().nodes) {
    if (node.outputs.size() == 1 && unread.contains(node.outputs[0].text)) continue;
    bool translated = false;
    tracer.Attempt(node.target, SourceOf(node, tracer.emitter().graph()), [&] {
      for (NodeWatcher* watcher : tracer.watchers()) watcher->Before(node, scope);
      if (!Translate(tracer, scope, node, autocast)) return;
      for (NodeWatcher* watcher : tracer.watchers()) watcher->After(node, scope);
      translated = true;
    });
    if (translated) continue;
    for (const Argument& output : node.outputs) scope.Bind(output, tracer.StandIn(scope, output));
  }
}

}  // namespace geartrain::pt2
