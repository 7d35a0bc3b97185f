// Rewrites what the target back end declines into ops that it may take. A composite, whether it is
// built in or a plugin's, becomes its decomposition, a fusion becomes its body, and an op on half
// types is computed in float32.
#include <algorithm>
#include <cstddef>
#include <numeric>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "geartrain/kit/bodies.h"
#include "geartrain/kit/quantized.h"
#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/decompose/composites.h"

namespace geartrain::decompose {
namespace {

using sdk::Node;
using sdk::Value;

// How deep decompositions may hold ops that are decomposed in turn.
constexpr size_t kMaxDepth = 64;

bool IsHalf(Value x) { return sdk::IsHalf(x.dtype()); }

// `layout` comes later, so a convolution counts as taken if it is with its channels last.
bool Takes(sdk::Builder& builder, Node node, sdk::Context context) {
  if (context.Supports(node)) return true;
  const size_t images = node.Is("filter_gradient") ? 2 : node.Has(GT_TRAIT_CONVOLUTION) ? 1 : 0;
  if (images == 0 || node.GetFlag("channels_last")) return false;
  std::vector<Value> operands = node.operands();
  sdk::Ints permutation(operands[0].rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::rotate(permutation.begin() + 1, permutation.begin() + 2, permutation.end());
  for (size_t i = 0; i < images; ++i)
    operands[i] = builder.Op("transpose", {operands[i]}, {{"permutation", permutation}});
  const Node probe = builder.Clone(node, operands, {{"channels_last", true}});
  if (!probe) return false;
  const bool taken = context.Supports(probe);
  builder.Fail(probe.Erase());
  for (size_t i = 0; i < images; ++i) builder.Fail(operands[i].node().Erase());
  return taken;
}

// The half types compute in float32 and round once, so a back end's float32 kernel serves them.
std::vector<Value> InFloat32(sdk::Builder& builder, Node node, sdk::Context context) {
  std::vector<Value> operands = node.operands();
  // Scales have a type of their own.
  const std::span widened(operands.data(), IsQuantizedProduct(node) ? 1 : operands.size());
  if (node.Has(GT_TRAIT_DTYPE_BOUND) || node.result_count() == 0 ||
      std::ranges::none_of(widened, IsHalf) || Takes(builder, node, context))
    return {};
  std::vector<Node> built;
  for (Value& operand : widened) {
    if (IsHalf(operand)) built.push_back((operand = builder.Convert(operand, GT_F32)).node());
  }
  const Node wide = built.emplace_back(builder.Clone(node, operands));
  if (!wide) return {};
  if (Takes(builder, wide, context)) {
    std::vector<Value> results = wide.results();
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = builder.Convert(results[i], node.result(i).dtype());
    return results;
  }
  for (const Node unused : std::views::reverse(built)) builder.Fail(unused.Erase());
  return {};
}

std::vector<Value> DecomposeByPlugin(sdk::Builder& builder, Node node) {
  std::vector<gt_value*> results(node.result_count());
  const sdk::Status status =
      sdk::Status::Adopt(sdk::Host().node_decompose(node.raw(), results.data()));
  if (status.ok()) return {results.begin(), results.end()};
  builder.Fail({status.code(), node.Describe() + " cannot be decomposed: " + status.message()});
  return {};
}

// Builds the values that stand for the node's results; none if the node stays.
std::vector<Value> Expand(sdk::Builder& builder, Node node, sdk::Context context) {
  if (std::vector<Value> wide = InFloat32(builder, node, context); !wide.empty()) return wide;
  const bool fusion = node.Is("fusion");
  if (!(fusion || node.Has(GT_TRAIT_COMPOSITE)) || Takes(builder, node, context)) return {};
  if (fusion) return InlineBody(builder, node.GetGraph("body"), node.operands(), node.source());
  return node.Has(GT_TRAIT_FROM_PLUGIN) ? DecomposeByPlugin(builder, node)
                                        : BuildDecomposition(builder, node);
}

sdk::Status ExpandAll(sdk::Graph graph, sdk::Context context, size_t depth);

// For control flow that a decomposition has built. The host would enter it too, but would not know
// how deep it is.
std::vector<Value> ExpandInBodies(sdk::Builder& builder, Node node, sdk::Context context,
                                  size_t depth) {
  Node current = node;
  for (const auto& [name, frozen] : node.bodies()) {
    const sdk::Body body = sdk::Body::CopyOf(frozen);
    builder.Fail(ExpandAll(body, context, depth));
    const Node next = builder.Clone(current, node.operands(), {{name, sdk::Graph(body)}});
    if (!next) return {};
    if (current != node) builder.Fail(current.Erase());
    current = next;
  }
  return current.results();
}

// The graph lies inside `depth` expansions.
sdk::Status ExpandAll(sdk::Graph graph, sdk::Context context, size_t depth) {
  // Going on from the last node that stayed visits new nodes too, which may be composites.
  Node kept;
  std::vector<Node> ends;  // What follows each expansion that the walk is in.
  while (const Node node = kept ? kept.next() : graph.first_node()) {
    while (!ends.empty() && ends.back() == node) ends.pop_back();
    const size_t nesting = depth + ends.size();
    if (nesting > kMaxDepth && node.Has(GT_TRAIT_FROM_PLUGIN) && node.Has(GT_TRAIT_COMPOSITE)) {
      return {GT_INVALID_ARGUMENT, "the decomposition of " + node.Describe() +
                                       " does not end: it is nested more than " +
                                       std::to_string(kMaxDepth) + " deep"};
    }
    sdk::Builder builder(graph, node);
    const bool enters = nesting > 0 && node.Has(GT_TRAIT_CONTROL_FLOW);
    const std::vector<Value> values =
        enters ? ExpandInBodies(builder, node, context, nesting) : Expand(builder, node, context);
    for (size_t i = 0; i < values.size(); ++i)
      builder.Fail(builder.Replace(node.result(i), values[i]));
    if (!builder.status().ok()) return builder.status();
    if (values.empty()) {
      kept = node;
      continue;
    }
    if (enters) kept = values[0].node();
    ends.push_back(node.next());
    if (sdk::Status status = node.Erase(); !status.ok()) return status;
  }
  return {};
}

class Decompose : public sdk::Pass {
 public:
  static constexpr char kName[] = "decompose";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    return ExpandAll(graph, context(), 0);
  }
};

GEARTRAIN_REGISTER_PASS(Decompose);

}  // namespace
}  // namespace geartrain::decompose
