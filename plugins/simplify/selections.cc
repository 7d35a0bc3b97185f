// Finds the composites that need only a part of what their decompositions compute.
#include <algorithm>
#include <optional>
#include <vector>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// Whether the slice takes a range along `axis`, and all of the other axes.
bool NarrowsOnly(Node slice, int64_t axis) {
  Shape whole = slice.result().shape();
  whole[axis] = slice.operand(0).dim(axis);
  return whole == slice.operand(0).shape() &&
         std::ranges::all_of(slice.GetInts("steps"), [](int64_t step) { return step == 1; });
}

// The slices of the sort's other result become twins of this node, and are merged with it.
Value TopK(Builder& builder, Node slice) {
  const Node sort = slice.operand(0).node();
  if (!sort.Is("sort") || !NarrowsOnly(slice, sort.GetInt("axis"))) return {};
  const auto is_alike = [&](Node user) {
    return user.Is("slice") && user.result().shape() == slice.result().shape() &&
           user.GetDims("starts") == slice.GetDims("starts") &&
           user.GetInts("steps") == slice.GetInts("steps");
  };
  for (const Value result : sort.results()) {
    if (!std::ranges::all_of(result.users(), is_alike)) return {};
  }
  const int64_t axis = sort.GetInt("axis");
  const Node top_k = builder.Create("top_k", sort.operands(),
                                    {{"axis", axis},
                                     {"descending", sort.GetFlag("descending")},
                                     {"skip", slice.GetDims("starts")[axis]},
                                     {"count", slice.result().dim(axis)}});
  return top_k ? top_k.result(slice.operand(0) == sort.result(0) ? 0 : 1) : Value();
}

// A weighted sum of gathers from one tensor, along one axis.
struct Terms {
  Value x;
  int64_t axis = 0;
  std::vector<Value> indices_and_weights;
};

std::optional<Terms> MatchTerms(Value value) {
  const Node node = value.node();
  if (value.use_count() != 1) return std::nullopt;
  if (node.Is("blend")) {
    const std::vector<Value> operands = node.operands();
    return Terms{operands[0], node.GetInt("axis"), {operands.begin() + 1, operands.end()}};
  }
  for (size_t side = 0; node.Is("mul") && side < 2; ++side) {
    const Node gather = node.operand(side).node();
    if (!gather.Is("gather") || gather.operand_count() != 2 || gather.GetFlag("wrap") ||
        gather.operand(1).rank() != 1 || gather.result().use_count() != 1 ||
        gather.result().shape() != value.shape())
      continue;
    const int64_t axis = gather.GetInt("axis");
    Shape along(value.rank(), 1);
    along[axis] = value.dim(axis);
    const Value weights = node.operand(1 - side);
    if (ShapeAtRank(weights, value.rank()) == along)
      return Terms{gather.operand(0), axis, {gather.operand(1), weights}};
  }
  return std::nullopt;
}

Value Blend(Builder& builder, Node sum) {
  const std::optional<Terms> left = MatchTerms(sum.operand(0));
  const std::optional<Terms> right = left ? MatchTerms(sum.operand(1)) : std::nullopt;
  if (!left || !right || left->x != right->x || left->axis != right->axis ||
      sum.operand(0).shape() != sum.operand(1).shape())
    return {};
  std::vector<Value> operands = {left->x};
  for (const Terms& terms : {*left, *right}) {
    for (const Value list : terms.indices_and_weights)
      operands.push_back(builder.Reshape(list, {sum.result().dim(left->axis)}));
  }
  return builder.Op("blend", operands, {{"axis", left->axis}});
}

}  // namespace

Value RecognizeSelection(Builder& builder, Node node, sdk::Context context) {
  if (node.Is("slice")) return IfTaken(builder, TopK(builder, node), context);
  const bool adds_floats = node.Is("add") && node.result().dtype() == GT_F32;
  return adds_floats ? IfTaken(builder, Blend(builder, node), context) : Value();
}

}  // namespace geartrain::simplify
