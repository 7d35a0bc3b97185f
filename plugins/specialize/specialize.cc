// Rebuilds every node that has a symbolic size with the sizes of the plan being compiled.
//
// To *bind* a size is to put the call's numbers in place of its symbols. A rebuilt node goes
// through its shape rule again, which is how sizes that do not suit the model are refused. One
// branch of a `case` may be unsuited, and then fails only the calls that take it. For a template,
// the host gives numbers only to the symbols that are 0 or 1.
#include <algorithm>
#include <cstddef>
#include <deque>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "geartrain/kit/bodies.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain {
namespace {

using sdk::Context;
using sdk::Dim;
using sdk::Node;
using sdk::Shape;
using sdk::Value;

absl::Status Refuse(std::string_view reason) {
  return absl::InvalidArgumentError(
      absl::StrCat("the input sizes do not suit the model: ", reason));
}

absl::Status Refuse(Node node, std::string_view reason) {
  std::vector<std::string> places;
  for (const char* key : {"name", "module", "line"}) {
    const std::string_view entry = node.source().Get(key);
    if (!entry.empty()) places.push_back(absl::StrCat(key, " ", entry));
  }
  if (places.empty()) return Refuse(reason);
  return Refuse(absl::StrCat(reason, " (", absl::StrJoin(places, ", "), ")"));
}

Shape Bind(Context context, Shape shape) {
  for (Dim& size : shape) size = context.Bind(size);
  return shape;
}

bool Agree(Context context, const Shape& actual, const Shape& expected) {
  return std::ranges::equal(actual, expected,
                            [&](Dim a, Dim b) { return a == b || context.Bind(Equal(a, b)) == 1; });
}

std::string Text(const Shape& shape) {
  return absl::StrJoin(shape, ", ", [](std::string* text, Dim size) { *text += size.text(); });
}

// The attributes of `node` that binding changes.
std::vector<sdk::Attr> BoundAttrs(Node node, Context context) {
  std::vector<sdk::Attr> bound;
  for (const gt_attr& attr : node.attrs()) {
    if (attr.kind != GT_ATTR_INTS) continue;
    const Shape sizes = node.GetDims(attr.name);
    if (std::ranges::all_of(sizes, &Dim::fixed)) continue;
    if (const Shape numbers = Bind(context, sizes); numbers != sizes)
      bound.emplace_back(attr.name, numbers);
  }
  return bound;
}

bool HasSymbols(sdk::Graph graph) {
  return std::ranges::any_of(graph.nodes(), [](Node node) {
    return std::ranges::any_of(node.attrs(), [&](const gt_attr& attr) {
      if (attr.kind == GT_ATTR_GRAPH) return HasSymbols(node.GetGraph(attr.name));
      return attr.kind == GT_ATTR_INTS &&
             !std::ranges::all_of(node.GetDims(attr.name), &Dim::fixed);
    });
  });
}

// Takes the place of a branch that the sizes do not suit, and fails the calls that take it.
void BuildFailingBranch(sdk::Builder& builder, sdk::Graph branch, std::string_view message,
                        Context context) {
  for (const Value input : InputsOf(branch))
    builder.Op("input", {}, {{"dtype", input.dtype()}, {"shape", Bind(context, input.shape())}});
  builder.Op("assert", {builder.Scalar(GT_BOOL, 0)}, {{"message", message}});
  for (const Value output : OutputsOf(branch)) {
    const Value zero = builder.Scalar(output.dtype(), 0);
    builder.Create("output", {builder.Broadcast(zero, Bind(context, output.shape()))});
  }
}

// Binds the sizes of one graph or body.
class Binder {
 public:
  absl::Status Rewrite(sdk::Graph graph, Context context) {
    // Requirements come first, since their messages say more than those of the shape rules.
    for (const Node node : graph.nodes()) {
      if (node.Is("require")) GT_RETURN_IF_ERROR(Discharge(node, context));
    }
    for (const Node node : graph.nodes()) GT_RETURN_IF_ERROR(Rebuild(graph, node, context));
    for (const Node node : std::views::reverse(superseded_)) GT_RETURN_IF_ERROR(node.Erase());
    return absl::OkStatus();
  }

 private:
  static absl::Status Discharge(Node require, Context context) {
    const Dim holds = context.Bind(require.GetInt("holds"));
    if (holds == 0 || !holds.valid()) return Refuse(require, require.GetString("message"));
    return holds.fixed() ? ToAbsl(require.Erase()) : absl::OkStatus();
  }

  // The host has had the bodies bound already, except for a branch in which that failed.
  absl::Status BindBodies(sdk::Graph graph, Node node, Context context,
                          std::vector<sdk::Attr>& attrs) {
    size_t usable = node.bodies().size();
    for (const auto& [name, body] : node.bodies()) {
      if (!HasSymbols(body)) continue;
      sdk::Builder copy(bodies_.emplace_back(graph));
      CopyBody(copy, body);
      if (!copy.status().ok()) return ToAbsl(copy.status());
      if (const absl::Status status = Binder().Rewrite(copy.graph(), context); !status.ok()) {
        if (--usable == 0 || !absl::IsInvalidArgument(status)) return status;
        sdk::Builder failing(bodies_.emplace_back(graph));
        failing.set_source(node.source());
        BuildFailingBranch(failing, body, status.message(), context);
        if (!failing.status().ok()) return status;
      }
      attrs.emplace_back(name, sdk::Graph(bodies_.back()));
    }
    return absl::OkStatus();
  }

  absl::Status Rebuild(sdk::Graph graph, Node node, Context context) {
    std::vector<sdk::Attr> attrs = BoundAttrs(node, context);
    GT_RETURN_IF_ERROR(BindBodies(graph, node, context, attrs));
    // The types of a node's results may follow from its bodies alone.
    bool symbolic = !attrs.empty() || (node.Has(GT_TRAIT_BODIES) &&
                                       !std::ranges::all_of(node.results(), &Value::fixed));
    std::vector<Value> operands = node.operands();
    for (Value& operand : operands) {
      if (const auto found = bound_.find(operand.raw()); found != bound_.end()) {
        operand = found->second;
        symbolic = true;
      }
    }
    if (!symbolic) return absl::OkStatus();

    sdk::Builder builder(graph, node);
    const Node rebuilt = builder.Clone(node, operands, attrs);
    // The host's message names the node.
    if (!rebuilt) return Refuse(builder.status().message());
    for (size_t i = 0; i < node.result_count(); ++i) {
      // Sizes that were taken to be equal may broadcast instead, which earlier passes ruled out.
      const Shape expected = Bind(context, node.result(i).shape());
      if (const Shape actual = rebuilt.result(i).shape(); !Agree(context, actual, expected)) {
        return Refuse(node, absl::StrCat(node.op(), " gives [", Text(actual), "] instead of [",
                                         Text(expected), "]"));
      }
      if (node.result(i).fixed()) {
        GT_RETURN_IF_ERROR(node.result(i).ReplaceUsesWith(rebuilt.result(i)));
      } else {
        bound_[node.result(i).raw()] = rebuilt.result(i);
      }
    }
    superseded_.push_back(node);
    return absl::OkStatus();
  }

  // What each value of symbolic shape has become.
  absl::flat_hash_map<gt_value*, Value> bound_;
  std::vector<Node> superseded_;
  std::deque<sdk::Body> bodies_;
};

class Specialize : public sdk::Pass {
 public:
  static constexpr char kName[] = "specialize";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    return Binder().Rewrite(graph, context());
  }
};

GEARTRAIN_REGISTER_PASS(Specialize);

}  // namespace
}  // namespace geartrain
