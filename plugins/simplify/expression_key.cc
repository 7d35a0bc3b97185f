#include "plugins/simplify/expression_key.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace geartrain::simplify {
namespace {

// Larger constants go by their buffer's identity, so that weights are never read.
constexpr size_t kLargestComparedBytes = 256;

void AppendBytes(std::string& key, const void* data, size_t bytes) {
  key.append(reinterpret_cast<const char*>(&bytes), sizeof(bytes));
  if (bytes > 0) key.append(static_cast<const char*>(data), bytes);
}

void AppendAddress(std::string& key, const void* address) {
  key += '&';
  key.append(reinterpret_cast<const char*>(&address), sizeof(address));
}

void AppendBuffer(std::string& key, const sdk::Buffer& buffer) {
  const size_t bytes = buffer.size();
  if (bytes > kLargestComparedBytes) return AppendAddress(key, buffer.raw());
  key += '=';
  AppendBytes(key, bytes > 0 ? buffer.data() : nullptr, bytes);
}

void AppendAttr(std::string& key, sdk::Node node, const gt_attr& attr) {
  switch (attr.kind) {
    case GT_ATTR_INTS:
      return AppendBytes(key, attr.data, attr.count * sizeof(gt_dim));
    case GT_ATTR_FLOAT:
      return AppendBytes(key, attr.data, sizeof(double));
    case GT_ATTR_STRING:
      return AppendBytes(key, attr.data, attr.count);
    case GT_ATTR_BUFFER:
      return AppendBuffer(key, node.GetBuffer(attr.name));
    default:
      return AppendAddress(key, attr.data);
  }
}

}  // namespace

std::string ExpressionKey(sdk::Node node) {
  std::string key(node.op());
  key += '(';
  std::vector<sdk::Value> operands = node.operands();
  if (node.Has(GT_TRAIT_COMMUTATIVE)) std::ranges::sort(operands, std::less(), &sdk::Value::raw);
  for (const sdk::Value operand : operands) AppendAddress(key, operand.raw());
  key += ')';
  // A constant's name only labels it, unless training may come to tell it from its equals.
  const bool anonymous = node.Is("constant") && !node.GetFlag("trainable");
  for (const gt_attr& attr : node.attrs()) {
    if (!anonymous || attr.name != std::string_view("name")) AppendAttr(key, node, attr);
  }
  return key;
}

}  // namespace geartrain::simplify
