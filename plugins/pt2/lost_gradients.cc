#include "plugins/pt2/lost_gradients.h"

#include <algorithm>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/bodies.h"
#include "plugins/pt2/outline.h"

namespace geartrain::pt2 {
namespace {

// Null unless the node is a region that turns gradients on or off.
const FxGraph* GradientRegion(const FxNode& node) {
  const bool is_region =
      node.target == "higher_order.wrap_with_set_grad_enabled" && node.inputs.size() > 1;
  return is_region ? node.inputs[1].value.graph.get() : nullptr;
}

}  // namespace

// Which values require a gradient, and which of those get theirs through a Function.
struct LostBackward::GradientFlow {
  // Within a Function, every value counts, since its `backward` may give any gradient at all.
  void PassThrough(sdk::Node node, const FxNode* function) {
    for (const sdk::Value result : node.results()) {
      required.insert(result);
      through[result] = function;
    }
  }

  void Pass(sdk::Node node) {
    bool is_required = node.Is("constant") && node.GetFlag("trainable");
    const FxNode* function = nullptr;
    for (size_t i = node.Is("detach") ? 1 : 0; i < node.operand_count(); ++i) {
      const sdk::Value operand = node.operand(i);
      if (!IsFloat(operand.dtype())) continue;
      is_required = is_required || required.contains(operand);
      if (function == nullptr) function = FunctionOf(operand);
    }
    for (const sdk::Value result : node.results()) {
      if (!IsFloat(result.dtype())) continue;
      if (is_required) required.insert(result);
      if (function != nullptr) through[result] = function;
    }
  }

  // Into or out of a body.
  void Carry(const std::vector<sdk::Value>& from, const std::vector<sdk::Value>& to) {
    for (size_t i = 0; i < from.size(); ++i) {
      if (!IsFloat(from[i].dtype())) continue;
      if (required.contains(from[i])) required.insert(to[i]);
      if (const FxNode* function = FunctionOf(from[i])) through[to[i]] = function;
    }
  }

  const FxNode* FunctionOf(sdk::Value value) const {
    const auto found = through.find(value);
    return found != through.end() ? found->second : nullptr;
  }

  std::unordered_set<sdk::Value> required;
  std::unordered_map<sdk::Value, const FxNode*> through;
};

absl::Status CheckKeepsGradients(const Program& program) {
  if (!program.decomposed) return absl::OkStatus();
  return absl::UnimplementedError(
      "run_decompositions() drops detach() and torch.no_grad(), which changes gradients; to "
      "train, save the export without it");
}

LostBackward::LostBackward(const Program& program, Tracer& tracer)
    : program_(program), tracer_(tracer), nodes_(FindFunctionNodes(program)) {
  for (size_t i = 0; i < program.input_specs.size(); ++i) {
    const auto meta = program.graph.tensors.find(program.graph.inputs[i].text);
    example_requires_gradient_ |= !IsWeight(program.input_specs[i]) &&
                                  meta != program.graph.tensors.end() && meta->second.requires_grad;
  }
}

bool LostBackward::IsWatched(const FxNode& node) const {
  return nodes_.contains(&node) && !HasBody(node) && tracer_.records_gradients() &&
         tracer_.emitter().for_training();
}

void LostBackward::Before(const FxNode& node, Scope& scope) {
  if (!tracer_.emitter().for_training()) return;  // Within a loop.
  // Dynamo puts a Function into a region without gradients, whose end puts this back.
  const auto found = nodes_.find(&node);
  if (found != nodes_.end() && found->second == FunctionSign::kMarked)
    tracer_.records_gradients() = true;
  if (!IsWatched(node)) return;
  Tensors operands;
  for (Alias* alias : scope.OperandsOf(node)) operands.push_back(alias->Read());
  latest_mark_ = tracer_.emitter().Op("size", {}, {{"value", 0}}).node();
  stretches_[latest_mark_] = {&node, operands, latest_mark_};
}

void LostBackward::After(const FxNode& node, Scope& scope) {
  if (!IsWatched(node)) return;
  // A result must be a value of its own, or it could not be told from an operand.
  const View apart = {[](Tensor base) { return base.emitter().Op("detach", {base, base}); },
                      [](Tensor, Tensor part) { return part; }};
  for (const Argument& output : node.outputs) {
    Alias* result = scope.Resolve(output).alias;
    if (result != nullptr && IsFloat(result->Read().dtype()))
      scope.Bind(output, {tracer_.NewView(result, apart)});
  }
  stretches_.at(latest_mark_).end = tracer_.emitter().Op("size", {}, {{"value", 0}}).node();
}

void LostBackward::Follow(sdk::Graph graph, GradientFlow& flow) const {
  const Stretch* within = nullptr;
  for (const sdk::Node node : graph.nodes()) {
    if (const auto found = stretches_.find(node); found != stretches_.end()) {
      const Stretch& stretch = found->second;
      // The mark also speaks for the arguments that `forward` does not read.
      const bool marked = nodes_.at(stretch.node) == FunctionSign::kMarked;
      const auto is_required = [&](Tensor x) { return flow.required.contains(x); };
      if ((marked && !example_requires_gradient_) ||
          std::ranges::any_of(stretch.operands, is_required)) {
        within = &stretch;
      }
    }
    if (within != nullptr) {
      flow.PassThrough(node, within->node);
      if (node == within->end) within = nullptr;
    } else if (node.Is("case") || node.Is("scan_loop")) {
      for (const auto& [name, body] : node.bodies()) {
        flow.Carry(BodyArguments(node), InputsOf(body));
        Follow(body, flow);
        // Each further round may reach one more of the carried values.
        const auto carried = [&](std::vector<sdk::Value> values) {
          values.resize(CarriedCount(node));
          return values;
        };
        for (size_t round = 0; round < CarriedCount(node); ++round) {
          flow.Carry(carried(OutputsOf(body)), carried(InputsOf(body)));
          Follow(body, flow);
        }
        flow.Carry(OutputsOf(body), node.results());
      }
    } else {
      flow.Pass(node);
    }
  }
}

void LostBackward::Finish() {
  if (nodes_.empty()) return;
  RefuseLeakedNoGrad(program_.graph);
  GradientFlow flow;
  Follow(tracer_.emitter().graph(), flow);
  const std::vector<sdk::Value> outputs = OutputsOf(tracer_.emitter().graph());
  if (outputs.empty()) return;
  if (const FxNode* culprit = flow.FunctionOf(outputs[0])) RefuseFunction(*culprit);
}

// Autograd turns gradients off for a Function, unseen by export. So `with torch.no_grad()` in there
// ends by leaving them off, and the file has them off for what follows the Function too.
void LostBackward::RefuseLeakedNoGrad(const FxGraph& graph) {
  const auto is_unmarked = [&](const FxNode& node) {
    const auto found = nodes_.find(&node);
    return found != nodes_.end() && found->second == FunctionSign::kStackTrace;
  };
  const FxGraph* previous = nullptr;
  for (const FxNode& node : graph.nodes) {
    const FxGraph* region = GradientRegion(node);
    if (region != nullptr && node.inputs[0].value.integer == 0 && previous != nullptr &&
        !previous->nodes.empty() && std::ranges::all_of(previous->nodes, is_unmarked)) {
      RefuseFunction(previous->nodes.back());
    }
    previous = region;
    for (const NamedArgument& input : node.inputs) {
      if (input.value.graph) RefuseLeakedNoGrad(*input.value.graph);
    }
  }
}

void LostBackward::RefuseFunction(const FxNode& node) {
  const FunctionSign sign = nodes_.at(&node);
  std::string reason =
      "export drops its backward, so it cannot be trained through. Export with geartrain.export, "
      "which keeps that of each call written as Name.apply(...), or write its gradient with "
      "detach(), as in x + (x.round() - x).detach(), or make it a custom operator";
  if (sign == FunctionSign::kStackTrace)
    absl::StrAppend(&reason, ". If this is a plain function, give it another name than `forward`");
  tracer_.Attempt(sign == FunctionSign::kViewOfItself
                      ? "a torch.autograd.Function or a module's backward hook"
                      : "a torch.autograd.Function",
                  SourceOf(node, tracer_.emitter().graph()), [&] { Refuse(reason); });
}

}  // namespace geartrain::pt2
