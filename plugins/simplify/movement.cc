// Merges chains of movement ops, and removes those that move nothing.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

bool AllAre(const Ints& numbers, int64_t number) {
  return std::ranges::all_of(numbers, [&](int64_t each) { return each == number; });
}

Value Reshape(Builder& builder, Node node) {
  const Value x = node.operand(0);
  if (x.node().Is("reshape")) return builder.Reshape(x.node().operand(0), node.result().shape());
  return x.shape() == node.result().shape() ? x : Value();
}

Value Transpose(Builder& builder, Node node) {
  const Value x = node.operand(0);
  Ints permutation = node.GetInts("permutation");
  if (x.node().Is("transpose")) {
    const Ints inner = x.node().GetInts("permutation");
    for (int64_t& axis : permutation) axis = inner[axis];
    return builder.Transpose(x.node().operand(0), permutation);
  }
  std::erase_if(permutation, [&](int64_t axis) { return x.dim(axis) == 1; });
  return std::ranges::is_sorted(permutation) ? builder.Reshape(x, node.result().shape()) : Value();
}

Value Broadcast(Builder& builder, Node node) {
  const Value x = node.operand(0);
  const Shape shape = node.result().shape();
  if (ShapeAtRank(x, node.result().rank()) == shape) return builder.Reshape(x, shape);
  const Value source = Unbroadcast(x);
  return source != x ? builder.Broadcast(source, shape) : Value();
}

// Whether a slice of `part`'s shape, as `node` places it, is all of `whole`.
bool Covers(Node node, Value part, Value whole) {
  // A slice lies inside its operand, so with fixed sizes equal shapes leave no other choice.
  return part.shape() == whole.shape() && AllAre(node.GetInts("starts"), 0) &&
         (whole.fixed() || AllAre(node.GetInts("steps"), 1));
}

Value Slice(Builder& builder, Node node) {
  const Value x = node.operand(0);
  if (Covers(node, node.result(), x)) return x;
  if (!x.node().Is("slice")) return {};
  const Ints inner_steps = x.node().GetInts("steps");
  // Should the slice turn out empty, a start that is scaled could lie beyond the end.
  if (!node.result().fixed() && !AllAre(inner_steps, 1)) return {};
  const Shape inner_starts = x.node().GetDims("starts");
  Shape starts = node.GetDims("starts");
  Shape steps = node.GetDims("steps");
  for (size_t axis = 0; axis < starts.size(); ++axis) {
    starts[axis] = inner_starts[axis] + starts[axis] * inner_steps[axis];
    const bool single = node.result().dim(static_cast<int64_t>(axis)) == 1;
    steps[axis] = single ? 1 : steps[axis] * inner_steps[axis];
    if (!starts[axis].valid() || !steps[axis].valid()) return {};
  }
  return Builder::First(
      builder.Clone(node, {x.node().operand(0)}, {{"starts", starts}, {"steps", steps}}));
}

Value Reverse(Node node) {
  const Value x = node.operand(0);
  const auto single = [&](int64_t axis) { return x.dim(axis) == 1; };
  return std::ranges::all_of(node.GetInts("axes"), single) ? x : Value();
}

Value Concat(Builder& builder, Node node) {
  const int64_t axis = node.GetInt("axis");
  std::vector<Value> parts = node.operands();
  std::erase_if(parts, [&](Value part) { return part.dim(axis) == 0; });
  if (parts.size() == 1) return parts[0];
  if (parts.empty() || parts.size() == node.operand_count()) return {};
  return Builder::First(builder.Clone(node, parts));
}

}  // namespace

Value SimplifyMovement(Builder& builder, Node node) {
  if (node.Is("reshape")) return Reshape(builder, node);
  if (node.Is("transpose")) return Transpose(builder, node);
  if (node.Is("broadcast")) return Broadcast(builder, node);
  if (node.Is("slice")) return Slice(builder, node);
  if (node.Is("reverse")) return Reverse(node);
  if (node.Is("concat")) return Concat(builder, node);
  if (node.Is("update_slice") && Covers(node, node.operand(1), node.operand(0))) {
    return node.operand(1);
  }
  if (node.Is("pad") && AllAre(node.GetInts("low"), 0) && AllAre(node.GetInts("high"), 0)) {
    return node.operand(0);
  }
  return {};
}

}  // namespace geartrain::simplify
