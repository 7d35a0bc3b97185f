// Absorbs movement into matmul and conv, which can do it as they read their operands.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

Value WithOperand(Builder& builder, Node node, size_t index, Value operand,
                  const std::vector<sdk::Attr>& attrs = {}) {
  std::vector<Value> operands = node.operands();
  operands[index] = operand;
  return Builder::First(builder.Clone(node, operands, attrs));
}

// A transpose that does more than swap the last two axes is left to move whole rows.
Value AbsorbTranspose(Builder& builder, Node matmul, size_t index) {
  const Value operand = matmul.operand(index);
  const Node transpose = operand.node();
  if (!transpose.Is("transpose")) return {};
  const int64_t last = operand.rank() - 1;
  Ints rest = transpose.GetInts("permutation");
  std::swap(rest[last - 1], rest[last]);
  if (rest[last] != last || (!std::ranges::is_sorted(rest) && operand.use_count() > 1)) return {};
  const char* flag = index == 0 ? "transpose_a" : "transpose_b";
  return WithOperand(builder, matmul, index, builder.Transpose(transpose.operand(0), rest),
                     {{flag, !matmul.GetFlag(flag)}});
}

// Whether `matrices` can stand for an operand, the other one supplying the batch axes it lacks.
bool CanStandFor(Value matrices, Node matmul, size_t index) {
  const Value operand = matmul.operand(index);
  const Value other = matmul.operand(1 - index);
  if (matrices.rank() < 2 || std::max(matrices.rank(), other.rank()) != matmul.result().rank()) {
    return false;
  }
  for (int64_t axis = -std::max(operand.rank(), matrices.rank()); axis < 0; ++axis) {
    const bool supplied =
        axis < -2 && matrices.dim(axis) == 1 && other.dim(axis) == operand.dim(axis);
    if (matrices.dim(axis) != operand.dim(axis) && !supplied) return false;
  }
  return true;
}

Value DropBatchAxes(Builder& builder, Node matmul, size_t index) {
  const Value operand = matmul.operand(index);
  // A broadcast to a batch of one has become a reshape by now.
  const Value source =
      operand.node().Is("reshape") ? operand.node().operand(0) : Unbroadcast(operand);
  if (source == operand || !CanStandFor(source, matmul, index)) return {};
  return WithOperand(builder, matmul, index, source);
}

// A weight whose batch axes are all 1 is one matrix.
Value SqueezeWeight(Builder& builder, Node matmul) {
  const Value weight = matmul.operand(1);
  if (!IsConstant(weight) || weight.rank() == 2 || weight.rank() > matmul.operand(0).rank()) {
    return {};
  }
  const Shape matrix = ShapeAtRank(weight, 2);
  if (WithoutOnes(matrix) != WithoutOnes(weight.shape())) return {};
  return WithOperand(builder, matmul, 1, builder.Reshape(weight, matrix));
}

Value Matmul(Builder& builder, Node node) {
  for (const size_t index : {0, 1}) {
    if (const Value value = DropBatchAxes(builder, node, index)) return value;
    if (const Value value = AbsorbTranspose(builder, node, index)) return value;
  }
  return SqueezeWeight(builder, node);
}

Value AbsorbPad(Builder& builder, Node conv) {
  const Node pad = conv.operand(0).node();
  if (!pad.Is("pad") || ScalarValue(pad.operand(1)) != 0.0) return {};
  // Input dilation would spread the pad's zeros, but not those of the conv.
  if (!WithoutOnes(conv.GetDims("input_dilations")).empty()) return {};
  const bool channels_last = conv.GetFlag("channels_last");
  std::vector<sdk::Attr> merged;
  for (const char* side : {"low", "high"}) {
    const Shape added = pad.GetDims(side);
    if (added[0] != 0 || (channels_last ? added.back() : added[1]) != 0) return {};
    Shape padding = conv.GetDims(side);
    for (size_t i = 0; i < padding.size(); ++i) {
      padding[i] = padding[i] + added[i + (channels_last ? 1 : 2)];
    }
    merged.emplace_back(side, padding);
  }
  return WithOperand(builder, conv, 0, pad.operand(0), merged);
}

// Rows of a layer's result that are dropped, as the logits of the last token are, need no product.
Value SliceRowsFirst(Builder& builder, Node slice) {
  const Value whole = slice.operand(0);
  const Node matmul = whole.node();
  if (!matmul.Is("matmul") || whole.use_count() > 1 || matmul.GetFlag("transpose_a") ||
      matmul.operand(1).rank() != 2 || slice.result().dim(-1) != whole.dim(-1)) {
    return {};
  }
  Shape shape = slice.result().shape();
  shape.back() = matmul.operand(0).dim(-1);
  const Value rows = WithOperand(builder, slice, 0, matmul.operand(0), {{"shape", shape}});
  builder.set_source(matmul.source());
  return WithOperand(builder, matmul, 0, rows);
}

}  // namespace

Value SimplifyProducts(Builder& builder, Node node) {
  if (node.Is("slice")) return SliceRowsFirst(builder, node);
  if (node.Is("matmul")) return Matmul(builder, node);
  return node.Is("conv") ? AbsorbPad(builder, node) : Value();
}

}  // namespace geartrain::simplify
