// The ops that combine elements. Padding is replaced with what makes no difference to each.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "geartrain/kit/attention.h"
#include "plugins/gears/rules.h"

namespace geartrain::gears {
namespace {

// The half types compute in float32 and round once.
Value Widen(Padding& p, Value x) {
  return sdk::IsHalf(x.dtype()) ? p.builder().Convert(x, GT_F32) : x;
}

Value Mean(Padding& p, Value x, const Ints& axes) {
  Dim count = 1;
  for (const int64_t axis : axes) count = count * x.dim(axis);
  const Value sum = p.Op("reduce", {p.Mask(x, axes, 0)}, {{"kind", "sum"}, {"axes", axes}});
  return p.Op("div", {sum, p.builder().Convert(p.Live(count), x.dtype())});
}

Value Reduce(Padding& p, Node node) {
  const Value x = node.operand(0);
  const Ints axes = node.GetInts("axes");
  if (node.GetString("kind") != "mean") {
    p.Neutralize(node, 0, axes);
    return {};
  }
  const bool counts_padding =
      std::ranges::any_of(axes, [&](int64_t axis) { return p.geared().In(x.dim(axis)); });
  return counts_padding ? p.builder().Convert(Mean(p, Widen(p, x), axes), x.dtype()) : Value();
}

// Where padding ties with a real element, the real one wins, since it comes first.
Value AlongAxis(Padding& p, Node node) {
  p.Neutralize(node, 0, node.GetInts("axis"));
  return {};
}

Value Norm(Padding& p, Node node) {
  const Ints last = {node.result().rank() - 1};
  if (!p.geared().In(node.result().dim(-1))) return {};
  Value x = Widen(p, node.operand(0));
  if (node.Is("layer_norm")) x = p.Op("sub", {x, Mean(p, x, last)});
  const Value epsilon = p.builder().Scalar(x.dtype(), node.GetFloat("epsilon"));
  const Value spread = p.Op("add", {Mean(p, p.Op("mul", {x, x}), last), epsilon});
  x = p.Op("mul", {p.Op("mul", {x, p.Op("rsqrt", {spread})}), Widen(p, node.operand(1))});
  if (node.Is("layer_norm")) x = p.Op("add", {x, Widen(p, node.operand(2))});
  return p.builder().Convert(x, node.result().dtype());
}

// A real window reaches past the true end only where the op pads there itself, or spans the axis.
Value WindowReduce(Padding& p, Node node) {
  const Shape window = node.GetDims("window");
  const Shape high = node.GetDims("high");
  Ints axes = p.geared().AxesOf(node.operand(0));
  std::erase_if(axes,
                [&](int64_t axis) { return high[axis] == 0 && !p.geared().In(window[axis]); });
  p.Neutralize(node, 0, axes);
  return {};
}

// A real element wins a tie, since it comes first.
Value WindowScatter(Padding& p, Node node) {
  p.Neutralize(node, 1, p.geared().AxesOf(node.operand(1)));
  return WindowReduce(p, node);
}

Value FilterGradient(Padding& p, Node node) {
  for (const size_t i : {0, 1}) p.Neutralize(node, i, p.geared().AxesOf(node.operand(i)));
  return {};
}

Value Conv(Padding& p, Node node) {
  const bool channels_last = node.GetFlag("channels_last");
  Ints axes = {channels_last ? node.result().rank() - 1 : 1};
  const Shape high = node.GetDims("high");
  for (int64_t i = 0; i < std::ssize(high); ++i) {
    if (high[i].upper_bound() > 0) axes.push_back(i + (channels_last ? 1 : 2));
  }
  p.Neutralize(node, 0, axes);
  if (node.Is("conv")) p.Neutralize(node, 1, {1});
  return {};
}

// Both sides are masked, since 0 times NaN is NaN.
Value Matmul(Padding& p, Node node) {
  p.Neutralize(node, 0, {node.operand(0).rank() - (node.GetFlag("transpose_a") ? 2 : 1)});
  p.Neutralize(node, 1, {node.operand(1).rank() - (node.GetFlag("transpose_b") ? 1 : 2)});
  return {};
}

// Their length is fixed. In a grouped product, the padding lies past the last group.
Value RowsApart(Padding& /*p*/, Node /*node*/) { return {}; }

// Shows the host the sizes that the mask's axes are taken to have.
Value MatchScores(Padding& p, Value mask, const Shape& scores) {
  Shape shape = mask.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) shape[axis] = scores[axis];
  }
  return p.builder().Broadcast(mask, shape);
}

Value Attention(Padding& p, Node node) {
  std::vector<Value> operands = node.operands();
  Shape scores = operands[0].shape();
  scores[3] = operands[1].dim(2);
  // A key with no weight may still be multiplied by it. In a gradient, so may a padded query.
  const bool sums_queries = node.Is("attention_gradient");
  operands[0] = p.Mask(operands[0], sums_queries ? Ints{2, 3} : Ints{3}, 0);
  operands[1] = p.Mask(operands[1], {2, 3}, 0);
  operands[2] = p.Mask(operands[2], sums_queries ? Ints{2, 3} : Ints{2}, 0);
  if (sums_queries) operands[kGradientOperand] = p.Mask(operands[kGradientOperand], {2, 3}, 0);
  if (HasMask(node)) operands.back() = MatchScores(p, operands.back(), scores);
  if (HasMask(node) && sums_queries && operands.back().dtype() != GT_BOOL)
    operands.back() = p.Mask(operands.back(), {2, 3}, 0);

  const bool hidden_by_causality = node.GetFlag("causal") && scores[2] == scores[3];
  if (const Value real = hidden_by_causality ? Value() : p.Real(scores, {3})) {
    const Value keys = p.builder().Reshape(real, {1, 1, 1, scores[3]});
    const Value mask = operands.back();
    if (!HasMask(node)) {
      operands.push_back(keys);
    } else if (mask.dtype() == GT_BOOL) {
      operands.back() = p.Op("and", {mask, keys});
    } else {
      operands.back() = p.Op("select", {keys, mask, p.builder().Scalar(mask.dtype(), -INFINITY)});
    }
  }
  const Node masked = p.builder().Clone(node, operands);
  for (size_t i = 1; masked && i < node.result_count(); ++i)
    p.builder().Fail(node.result(i).ReplaceUsesWith(masked.result(i)));
  return Builder::First(masked);
}

// For an op that fails on some values, such as an integer division.
Value NeutralizeChecked(Padding& p, Node node) {
  for (size_t i = 0; i < node.operand_count(); ++i) {
    if (node.OperandHas(i, GT_OPERAND_CHECKED))
      p.Neutralize(node, i, p.geared().AxesOf(node.operand(i)));
  }
  return {};
}

}  // namespace

Rule FindArithmeticRule(Node node) {
  if (node.Has(GT_TRAIT_ATTENTION)) return Attention;
  if (node.Has(GT_TRAIT_NORM)) return Norm;
  if (node.Has(GT_TRAIT_ELEMENTWISE))
    return node.Has(GT_TRAIT_MAY_FAIL) ? NeutralizeChecked : nullptr;
  static constexpr std::pair<std::string_view, Rule> kRules[] = {
      {"reduce", Reduce},
      {"arg_reduce", AlongAxis},
      {"sort", AlongAxis},
      {"softmax", AlongAxis},
      {"window_reduce", WindowReduce},
      {"window_scatter", WindowScatter},
      {"conv", Conv},
      {"filter_gradient", FilterGradient},
      {"matmul", Matmul},
      {"quantized_conv", Conv},
      {"quantized_matmul", RowsApart},
      {"grouped_matmul", RowsApart},
      {"grouped_quantized_matmul", RowsApart},
      {"grouped_outer", RowsApart},
      {"assert", NeutralizeChecked}};
  const auto* found =
      std::ranges::find(kRules, node.op(), &std::pair<std::string_view, Rule>::first);
  return found != std::end(kRules) ? found->second : nullptr;
}

}  // namespace geartrain::gears
