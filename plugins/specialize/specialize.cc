// Rebuilds every node that has a symbolic size with the sizes of the plan being compiled.
#include <algorithm>
#include <cstddef>
#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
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
    bound.emplace_back(attr.name, Bind(context, sizes));
  }
  return bound;
}

class Specialize : public sdk::Pass {
 public:
  static constexpr char kName[] = "specialize";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    return Rewrite(graph, context());
  }

 private:
  absl::Status Rewrite(sdk::Graph graph, Context context) {
    // Requirements come first, since their messages say more than those of the shape rules.
    for (const Node node : graph.nodes()) {
      if (node.Is("require")) GT_RETURN_IF_ERROR(Discharge(node, context));
    }
    for (const Node node : graph.nodes()) GT_RETURN_IF_ERROR(Rebuild(graph, node, context));
    for (const Node node : std::views::reverse(superseded_)) GT_RETURN_IF_ERROR(node.Erase());
    return absl::OkStatus();
  }

  static absl::Status Discharge(Node require, Context context) {
    const Dim holds = context.Bind(require.GetInt("holds"));
    if (holds == 0 || !holds.valid()) return Refuse(require, require.GetString("message"));
    return holds.fixed() ? ToAbsl(require.Erase()) : absl::OkStatus();
  }

  absl::Status Rebuild(sdk::Graph graph, Node node, Context context) {
    const std::vector<sdk::Attr> attrs = BoundAttrs(node, context);
    bool symbolic = !attrs.empty();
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
      if (const Shape actual = rebuilt.result(i).shape(); actual != expected) {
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
};

GEARTRAIN_REGISTER_PASS(Specialize);

}  // namespace
}  // namespace geartrain
