// Replaces the composites and fusions that the target back end declines.
#include <algorithm>
#include <cstddef>
#include <ranges>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/decompose/composites.h"

namespace geartrain::decompose {
namespace {

using sdk::Node;
using sdk::Value;

std::vector<Value> InlineBody(sdk::Builder& builder, Node fusion) {
  std::unordered_map<Value, Value> copies;
  std::vector<Value> results;
  size_t next_input = 0;
  for (const Node node : fusion.GetGraph("body").nodes()) {
    std::vector<Value> operands = node.operands();
    for (Value& operand : operands) operand = copies.at(operand);
    if (node.Is("input")) {
      copies[node.result()] = fusion.operand(next_input++);
    } else if (node.Is("output")) {
      results.push_back(operands[0]);
    } else {
      builder.set_source(node.source().raw() != nullptr ? node.source() : fusion.source());
      const Node copy = builder.Clone(node, operands);
      if (!copy) return {};
      for (size_t i = 0; i < node.result_count(); ++i) copies[node.result(i)] = copy.result(i);
    }
  }
  return results;
}

bool IsHalf(Value x) { return x.dtype() == GT_F16 || x.dtype() == GT_BF16; }

// The half types compute in float32 and round once, so a back end's float32 kernel serves them.
std::vector<Value> InFloat32(sdk::Builder& builder, Node node, sdk::Context context) {
  std::vector<Value> operands = node.operands();
  const bool follows_its_dtype = node.Is("special") || node.Is("convert") || node.Is("loop") ||
                                 node.op().find('.') != std::string_view::npos;
  if (follows_its_dtype || node.result_count() == 0 || std::ranges::none_of(operands, IsHalf) ||
      context.Supports(node))
    return {};
  std::vector<Node> built;
  for (Value& operand : operands) {
    if (IsHalf(operand)) built.push_back((operand = builder.Convert(operand, GT_F32)).node());
  }
  const Node wide = built.emplace_back(builder.Clone(node, operands));
  if (!wide) return {};
  if (context.Supports(wide)) {
    std::vector<Value> results = wide.results();
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = builder.Convert(results[i], node.result(i).dtype());
    return results;
  }
  for (const Node unused : std::views::reverse(built)) builder.Fail(unused.Erase());
  return {};
}

// Builds the values that stand for the node's results; none if the node stays.
std::vector<Value> Expand(sdk::Builder& builder, Node node, sdk::Context context) {
  const bool fusion = node.Is("fusion");
  std::vector<Value> wide = fusion ? std::vector<Value>() : InFloat32(builder, node, context);
  if (!wide.empty()) return wide;
  if (!(fusion || node.Has(GT_TRAIT_COMPOSITE)) || context.Supports(node)) return {};
  return fusion ? InlineBody(builder, node) : BuildDecomposition(builder, node);
}

class Decompose : public sdk::Pass {
 public:
  static constexpr char kName[] = "decompose";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    // Going on from the last node that stayed visits new nodes too, which may be composites.
    Node kept;
    while (const Node node = kept ? kept.next() : graph.first_node()) {
      sdk::Builder builder(graph, node);
      const std::vector<Value> values = Expand(builder, node, context());
      for (size_t i = 0; i < values.size(); ++i) {
        builder.Fail(builder.Replace(node.result(i), values[i]));
      }
      if (!builder.status().ok()) return builder.status();
      if (values.empty()) {
        kept = node;
      } else if (sdk::Status status = node.Erase(); !status.ok()) {
        return status;
      }
    }
    return {};
  }
};

GEARTRAIN_REGISTER_PASS(Decompose);

}  // namespace
}  // namespace geartrain::decompose
