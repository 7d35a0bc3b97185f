// Moves broadcasts later, so that work is done at the small shape. Most then vanish into an op that
// broadcasts its operands anyway.
#include <cstdint>
#include <vector>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// The functions below build the node's result at a smaller shape, or return null.

Value SmallElementwise(Builder& builder, Node node) {
  std::vector<Value> operands = node.operands();
  for (Value& operand : operands) operand = Unbroadcast(operand);
  if (operands == node.operands()) return {};
  // A zero divisor, say, is no error if the result turns out empty.
  if (node.Has(GT_TRAIT_MAY_FAIL) && !node.result().fixed()) return {};
  return Builder::First(builder.Clone(node, operands));
}

Value SmallReshape(Builder& builder, Node node, Value source) {
  if (WithoutOnes(source.shape()).empty()) return builder.Reshape(source, {});
  const Value x = node.operand(0);
  Shape shape = node.result().shape();
  if (WithoutOnes(x.shape()) != WithoutOnes(shape)) return {};
  int64_t axis = -x.rank();
  for (Dim& size : shape) {
    if (size == 1) continue;
    while (x.dim(axis) == 1) ++axis;
    size = source.dim(axis++);
  }
  return builder.Reshape(source, shape);
}

Value SmallSlice(Builder& builder, Node node, Value source) {
  // The slice also checks that it lies inside its operand, which symbolic sizes leave open.
  if (!node.operand(0).fixed() || !node.result().fixed()) return {};
  const Shape sizes = ShapeAtRank(source, node.result().rank());
  Shape starts = node.GetDims("starts");
  Shape shape = node.result().shape();
  for (int64_t axis = 0; axis < node.result().rank(); ++axis) {
    if (sizes[axis] != 1) continue;
    starts[axis] = 0;
    shape[axis] = 1;
  }
  return Builder::First(builder.Clone(node, {builder.Reshape(source, sizes)},
                                      {{"starts", starts}, {"shape", shape}}));
}

Value SmallView(Builder& builder, Node node) {
  const Value source = Unbroadcast(node.operand(0));
  if (source == node.operand(0)) return {};
  if (node.Is("reshape")) return SmallReshape(builder, node, source);
  if (node.Is("slice")) return SmallSlice(builder, node, source);
  if (!node.Is("transpose") && !node.Is("reverse")) return {};
  const Value aligned = builder.Reshape(source, ShapeAtRank(source, node.result().rank()));
  return Builder::First(builder.Clone(node, {aligned}));
}

}  // namespace

Value SinkBroadcasts(Builder& builder, Node node) {
  Value small;
  if (node.Has(GT_TRAIT_ELEMENTWISE)) small = SmallElementwise(builder, node);
  if (node.Has(GT_TRAIT_VIEW)) small = SmallView(builder, node);
  return small ? builder.Broadcast(small, node.result().shape()) : Value();
}

}  // namespace geartrain::simplify
