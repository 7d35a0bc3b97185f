// The canonical forms of constants. None of these computes anything.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// Every sweep may read a nearly uniform constant to its end, so large ones are not looked at.
constexpr int64_t kLargestScannedBytes = 16 << 20;

// Back ends want the weights of these ops as constants, and may hold them only in packed form.
bool TakesWeights(Node node) {
  return node.Has(GT_TRAIT_PRODUCT | GT_TRAIT_NORM) && !node.Has(GT_TRAIT_ATTENTION);
}

Value UniformToBroadcast(Builder& builder, Node node) {
  const Value x = node.result();
  if (x.element_count() < 2 || Bytes(x) > kLargestScannedBytes || !node.GetString("name").empty() ||
      node.GetFlag("trainable") || std::ranges::any_of(x.users(), TakesWeights)) {
    return {};
  }
  const Elements elements(x);
  if (!elements.Uniform()) return {};
  return builder.Broadcast(
      builder.Constant(x.dtype(), {}, elements.data(), gt_dtype_size(x.dtype())), x.shape());
}

}  // namespace

Value SimplifyConstants(Builder& builder, Node node) {
  if (node.Is("constant")) return UniformToBroadcast(builder, node);
  const Value result = node.result();
  if (!result.fixed()) return {};
  if (result.element_count() == 0) {
    return builder.Constant(result.dtype(), result.shape(), nullptr, 0);
  }
  if (node.Is("reshape") && IsConstant(node.operand(0))) {
    return Builder::First(builder.Clone(node.operand(0).node(), {}, {{"shape", result.shape()}}));
  }
  return {};
}

}  // namespace geartrain::simplify
