// Replaces the composites and fusions that the target back end declines.
#include <cstddef>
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

// Builds the values that stand for the node's results; none if the node stays.
std::vector<Value> Expand(sdk::Builder& builder, Node node, sdk::Context context) {
  const bool fusion = node.Is("fusion");
  if (!(fusion || node.Has(GT_TRAIT_COMPOSITE)) || context.Supports(node)) return {};
  if (fusion) return InlineBody(builder, node);
  const Value value = BuildDecomposition(builder, node);
  return value ? std::vector{value} : std::vector<Value>();
}

class Decompose : public sdk::Pass {
 public:
  static constexpr char kName[] = "decompose";

  sdk::Status Run(sdk::Graph graph, sdk::Context context) override {
    // Going on from the last node that stayed visits new nodes too, which may be composites.
    Node kept;
    while (const Node node = kept ? kept.next() : graph.first_node()) {
      sdk::Builder builder(graph, node);
      const std::vector<Value> values = Expand(builder, node, context);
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
