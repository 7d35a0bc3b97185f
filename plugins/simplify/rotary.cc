// Rotary embedding writes concat(-high, low) for the two halves of a head. That is the head with
// its halves reversed, times two signs: a view and a product, which fuse with what is around them.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

bool IsDenseSlice(Value x) {
  return x.node().Is("slice") && sdk::ElementCount(x.shape()) != 0 &&
         std::ranges::all_of(x.node().GetInts("steps"), [](int64_t step) { return step == 1; });
}

}  // namespace

Value SimplifyRotation(Builder& builder, Node node) {
  if (!node.Is("concat") || node.operand_count() != 2 || !node.operand(0).node().Is("neg"))
    return {};
  const Value high = node.operand(0).node().operand(0);
  const Value low = node.operand(1);
  if (!sdk::IsFloat(low.dtype()) || low.rank() >= GT_MAX_RANK || !IsDenseSlice(high) ||
      !IsDenseSlice(low) || high.shape() != low.shape() ||
      high.node().operand(0) != low.node().operand(0))
    return {};
  const int64_t axis = node.GetInt("axis");
  Shape starts = low.node().GetDims("starts");
  starts[axis] = starts[axis] + low.dim(axis);
  if (high.node().GetDims("starts") != starts) return {};

  const Value head = Builder::First(
      builder.Clone(low.node(), low.node().operands(), {{"shape", node.result().shape()}}));
  Shape halves = low.shape();
  halves.insert(halves.begin() + axis, 2);
  Shape along_halves(halves.size() - axis, 1);
  along_halves[0] = 2;
  const Value signs = builder.Constant(GT_F32, along_halves, std::vector<float>{-1, 1});
  const Value swapped =
      builder.Op("reverse", {builder.Reshape(head, halves)}, {{"axes", Ints{axis}}});
  return builder.Op("mul", {swapped, builder.Convert(signs, low.dtype())});
}

}  // namespace geartrain::simplify
