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
#include "plugins/pt2/control_flow.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"
#include "plugins/pt2/outline.h"

namespace geartrain::pt2 {
namespace {

// Checks a result against its recorded type, and gives it the file's expressions for its sizes.
// Where they might differ from ours, the rest of the program is only right if they do not.
Alias* Conform(Call& call, Alias* alias, const TensorMeta& meta) {
  Symbols& symbols = call.tracer().symbols();
  const Tensor value = alias->Read();
  for (int64_t axis = 0; axis < std::min(value.rank(), std::ssize(meta.sizes)); ++axis)
    symbols.Match(meta.sizes[axis], value.dim(axis));
  TensorType recorded = symbols.TypeOf(meta);
  if (value.dtype() == recorded.dtype && value.shape() == recorded.shape) return alias;
  const std::string message =
      absl::StrCat(call.node().name, " gives ", TensorType{value.dtype(), value.shape()}.text(),
                   ", where the export relied on ", recorded.text());
  const bool loses_axis = call.added_axis() && recorded.shape.empty();
  if (value.dtype() != recorded.dtype) Refuse(message);
  if (value.rank() != std::ssize(recorded.shape) && !loses_axis) Refuse(message);
  for (int64_t axis = 0; axis < std::ssize(recorded.shape); ++axis) {
    Dim& size = recorded.shape[axis];
    call.emitter().Require(Equal(value.dim(axis), size), message);
    if (size == value.dim(axis) ||
        !(symbols.IsFromData(size) || symbols.IsFromData(value.dim(axis))))
      continue;
    // The two are padded differently, and one that shrinks as the data's size grows cannot be.
    if (GrowsWith(size, symbols.from_data())) {
      alias = call.tracer().NewView(alias, PickedView(axis, 0, size));
    } else {
      size = value.dim(axis);
    }
  }
  return call.tracer().NewView(alias, ReshapeView(recorded.shape));
}

void WritePart(Call& call, bool in_place, Alias* receiver, Result& result) {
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
  result.alias = receiver;
}

// Redirects the result of an in-place or out= operator into the argument that receives it.
void WriteBack(Call& call, bool in_place, Results& results) {
  if (!in_place && !call.Has("out")) return;
  const Key key = in_place ? Key(0) : Key("out");
  Result& result = results.at(0);
  Alias* imaginary = call.GetBinding(key).imaginary;
  RefuseUnless((imaginary != nullptr) == (result.imaginary != nullptr),
               "only one of the result and what receives it is complex");
  WritePart(call, in_place, call.GetAlias(key), result);
  if (imaginary != nullptr) WritePart(call, in_place, imaginary, *result.imaginary);
}

// An argument that the operator hands back as it is keeps its gradient.
Alias* WithoutGradient(Call& call, Alias* result) {
  const auto is_result = [&](const NamedArgument& input) {
    const Binding argument = call.scope().Resolve(input.value);
    return argument.alias == result || argument.imaginary == result;
  };
  if (call.tracer().records_gradients() || !call.emitter().for_training() ||
      std::ranges::any_of(call.node().inputs, is_result)) {
    return result;
  }
  return call.tracer().NewView(result, DetachedView());
}

// Gives false, with no complaint, if the node depends on a refused value that has no stand-in.
bool TranslateOperator(Tracer& tracer, Scope& scope, const FxNode& node, Autocast autocast) {
  const std::optional<Operator> kept = FindKeptBackward(node);
  const Operator op =
      kept ? *kept
           : FindOperator(node.target, !ReadsOnlyTypes(node) && InvolvesComplex(node, scope));
  if (scope.LacksInputOf(node)) return false;
  const std::optional<Scope> casts =
      autocast ? CastArguments(tracer, scope, node, *autocast) : std::nullopt;
  Call call(tracer, casts ? *casts : scope, node, op.name);
  // A result that the IR cannot hold is the likeliest cause of any other complaint.
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].kind != Argument::kTensor) continue;
    const auto is_known = [&](const SymInt& size) {
      return tracer.symbols().Unknown(size).empty();
    };
    if (std::ranges::all_of(call.ResultMeta(i).sizes, is_known)) call.ResultType(i);
  }
  Results results = (*op.translation)(call);
  WriteBack(call, op.in_place, results);
  call.RefuseUnreadArguments();
  for (size_t i = 0; i < std::max(node.outputs.size(), results.size()); ++i) {
    const Argument& name = node.outputs.at(i);
    if (name.kind == Argument::kTensor) {
      const Result& result = results.at(i);
      RefuseUnless(!result.scalar, "a number stands where a tensor belongs");
      const TensorMeta& meta = call.ResultMeta(i);
      RefuseUnless(IsComplex(meta) == (result.imaginary != nullptr),
                   "only one of the result and its recorded type is complex");
      const auto conformed = [&](const Result& part) {
        Alias* alias = part.alias ? part.alias : tracer.NewRoot(part.tensor, &meta);
        return Conform(call, WithoutGradient(call, alias), meta);
      };
      scope.Bind(name, {.alias = conformed(result),
                        .imaginary = result.imaginary ? conformed(*result.imaginary) : nullptr});
    } else if (name.kind == Argument::kSymbolic) {
      RefuseUnless(results.at(i).scalar.has_value(), "a tensor stands where a number belongs");
      scope.Bind(name, {.scalar = results[i].scalar});
    }
  }
  return true;
}

// A region's arguments are its settings, its graph, and then the graph's inputs.
void InlineRegion(Tracer& tracer, Scope& scope, const FxNode& node, size_t setting_count,
                  Autocast autocast) {
  Bindings inputs;
  for (size_t i = setting_count + 1; i < node.inputs.size(); ++i) {
    inputs.push_back(scope.Resolve(node.inputs[i].value));
  }
  scope.BindResults(node,
                    TranslateGraph(tracer, node.inputs.at(setting_count).value, inputs, autocast));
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
  if (!node.target.starts_with("export.access_subclass_inner_tensor.") && !ReadsOnlyTypes(node)) {
    for (const Alias* operand : scope.OperandsOf(node)) tracer.subclasses().RequirePlain(operand);
  }
  using Translator = bool (*)(Tracer&, Scope&, const FxNode&, Autocast);
  static constexpr std::pair<std::string_view, Translator> kControlFlow[] = {
      {"higher_order.cond", TranslateCond},
      {"higher_order.while_loop", TranslateWhile},
      {"higher_order.scan", TranslateScan},
      {"higher_order.map_impl", TranslateScan}};
  for (const auto& [target, translate] : kControlFlow) {
    if (node.target != target) continue;
    RefuseUnless(!InvolvesComplex(node, scope),
                 "complex tensors cannot go in or out; hand over torch.view_as_real of them");
    return translate(tracer, scope, node, autocast);
  }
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

Bindings TranslateGraph(Tracer& tracer, const Argument& graph, const Bindings& inputs,
                        Autocast autocast) {
  RefuseUnless(graph.kind == Argument::kGraph && graph.graph->inputs.size() == inputs.size(),
               "the region does not match its arguments");
  const sdk::Source source = tracer.emitter().source();
  Scope inner(*graph.graph);
  for (size_t i = 0; i < inputs.size(); ++i) inner.Bind(graph.graph->inputs[i], inputs[i]);
  TranslateNodes(tracer, inner, autocast);
  tracer.emitter().set_source(source);
  Bindings results;
  for (const Argument& output : graph.graph->outputs) results.push_back(inner.Resolve(output));
  return results;
}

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
