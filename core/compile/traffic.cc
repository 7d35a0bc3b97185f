#include "core/compile/traffic.h"

#include <algorithm>
#include <string_view>

namespace geartrain {
namespace {

size_t BytesRead(const Node& node, size_t operand) {
  const size_t whole = node.operand_type(operand).bytes();
  const bool picks = operand == 0 && node.Has(GT_TRAIT_MOVES_DATA);
  return picks ? std::min(whole, node.result_type().bytes()) : whole;
}

// A body reads its input through a chain of views, and no more of it than the narrowest link.
size_t BytesReadThroughViews(const Value* value) {
  size_t bytes = value->type.bytes();
  while (value->uses.size() == 1) {
    const Use use = value->uses[0];
    bytes = std::min(bytes, BytesRead(*use.node, use.operand));
    if (!use.node->Has(GT_TRAIT_VIEW)) break;
    value = use.node->results[0];
  }
  return bytes;
}

}  // namespace

size_t BytesMoved(const Node& node) {
  size_t bytes = 0;
  for (const Value* result : node.results) bytes += result->type.bytes();
  if (node.role() != OpRole::kFusion) {
    for (size_t i = 0; i < node.operands.size(); ++i) bytes += BytesRead(node, i);
    return bytes;
  }
  for (const Node& inner : node.body()) {
    if (inner.role() == OpRole::kInput) bytes += BytesReadThroughViews(inner.results[0]);
  }
  return bytes;
}

size_t BytesSent(const Node& collective) {
  const auto members = static_cast<size_t>(collective.Int("ranks"));
  const size_t operand = collective.operand_type(0).bytes();
  const size_t result = collective.result_type().bytes();
  const std::string_view op = collective.def->name;
  if (op == "send") return operand;
  if (op == "all_to_all") return std::min(operand, result) - std::min(operand, result) / members;
  // Reducing a whole tensor is a scatter and then a gather.
  if (operand == result) return 2 * (operand - operand / members);
  return std::min(operand, result) * (members - 1);
}

}  // namespace geartrain
