// Gives attention its smallest mask, keys and values that are not repeated, and a moderate scale.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "geartrain/kit/attention.h"
#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// `mask` is null for none.
Node WithMask(Builder& builder, Node attention, Value mask, bool causal) {
  std::vector<Value> operands = attention.operands();
  operands.resize(MaskOperand(attention));
  if (mask) operands.push_back(builder.Reshape(mask, ShapeAtRank(mask, 4)));
  return builder.Clone(attention, operands, {{"causal", causal}});
}

// Looks through a reshape that only adds leading axes.
Value WithoutLeadingAxes(Value mask) {
  if (!mask.node().Is("reshape")) return mask;
  const Value source = mask.node().operand(0);
  const bool leading =
      source.rank() < mask.rank() && ShapeAtRank(source, mask.rank()) == mask.shape();
  return leading ? source : mask;
}

bool Keeps(Value mask, double element) { return element == (mask.dtype() == GT_BOOL ? 1 : 0); }

bool Drops(Value mask, double element) {
  return element == (mask.dtype() == GT_BOOL ? 0 : -std::numeric_limits<double>::infinity());
}

bool KeepsEverything(Value mask) {
  if (!IsConstant(mask) || mask.element_count() == 0) return false;
  const Elements elements(mask);
  return Keeps(mask, elements[0]) && elements.Uniform();
}

bool IsCausalConstant(Value mask) {
  const int64_t queries = mask.dim(-2).raw();
  const int64_t keys = mask.dim(-1).raw();
  const Elements elements(mask);
  if (elements.size() == 0 || keys < 2) return false;
  if (!Keeps(mask, elements[0]) || !Drops(mask, elements[1])) return false;
  for (int64_t row = 0; row < elements.size() / keys; ++row) {
    const int64_t kept = std::min(row % queries + 1, keys);
    if (!elements.Repeat(0, row * keys, kept) ||
        !elements.Repeat(1, row * keys + kept, keys - kept)) {
      return false;
    }
  }
  return true;
}

bool CountsFromZero(Value x, int64_t axis) {
  const std::optional<Range> range = MatchRange(x);
  return range && range->start == 0 && (range->count == 1 || range->axis == axis);
}

bool IsCausal(Value mask, Node attention) {
  if (mask.dim(-2) != attention.operand(0).dim(2) || mask.dim(-1) != attention.operand(1).dim(2)) {
    return false;
  }
  if (IsConstant(mask)) return IsCausalConstant(mask);
  // The mask of a long sequence is too large to fold, and stays `key <= query`.
  const Node compare = WithoutLeadingAxes(mask).node();
  return compare.Is("le") && CountsFromZero(compare.operand(0), -1) &&
         CountsFromZero(compare.operand(1), -2);
}

Node SimplifyMask(Builder& builder, Node attention) {
  const Value mask = attention.operand(MaskOperand(attention));
  const bool causal = attention.GetFlag("causal");
  if (const Value source = Unbroadcast(mask); source != mask) {
    return WithMask(builder, attention, source, causal);
  }
  if (KeepsEverything(mask)) return WithMask(builder, attention, {}, causal);
  if (IsCausal(mask, attention)) return WithMask(builder, attention, {}, true);
  // A decoder joins its causal mask with that of the padding.
  if (const Node both = WithoutLeadingAxes(mask).node(); both.Is("and")) {
    for (const int side : {0, 1}) {
      if (IsCausal(both.operand(side), attention)) {
        return WithMask(builder, attention, both.operand(1 - side), true);
      }
    }
  }
  return {};
}

// Keys or values that repeat each group's head.
struct Repetition {
  Value source;
  Shape once;  // What `source` broadcasts to when it is not repeated.
  Dim groups;
};

std::optional<Repetition> MatchRepetition(Value x) {
  if (const Value source = Unbroadcast(x); source != x) {
    if (source.dim(-3) != 1 || x.dim(1) == 1) return std::nullopt;
    return Repetition{source, {x.dim(0), 1, x.dim(2), x.dim(3)}, 1};
  }
  if (!x.node().Is("reshape")) return std::nullopt;
  // [batch, groups, repeats, keys, width]
  const Value expanded = x.node().operand(0);
  const Value source = Unbroadcast(expanded);
  if (expanded.rank() != 5 || source.dim(-3) != 1 || expanded.dim(2) == 1) return std::nullopt;
  Shape once = expanded.shape();
  if (x.shape() != Shape{once[0], once[1] * once[2], once[3], once[4]}) return std::nullopt;
  once[2] = 1;
  return Repetition{source, once, once[1]};
}

Node Unrepeat(Builder& builder, Node attention) {
  const std::optional<Repetition> k = MatchRepetition(attention.operand(1));
  const std::optional<Repetition> v = MatchRepetition(attention.operand(2));
  if (!k || !v || k->groups != v->groups) return {};
  const auto once = [&](const Repetition& repetition, Value repeated) {
    return builder.Reshape(builder.Broadcast(repetition.source, repetition.once),
                           {repeated.dim(0), repetition.groups, repeated.dim(2), repeated.dim(3)});
  };
  std::vector<Value> operands = attention.operands();
  operands[1] = once(*k, operands[1]);
  operands[2] = once(*v, operands[2]);
  return builder.Clone(attention, operands);
}

// Attention that is written out, as with capped scores, would copy its cache for each head.
Node UnrepeatCache(Builder& builder, Node product) {
  const Value left = product.operand(0);
  const Value right = product.operand(1);
  if (left.rank() != 4 || right.rank() != 4 || left.dim(1) != right.dim(1) ||
      !right.node().Is("reshape") || !right.dim(1).fixed())
    return {};
  const std::optional<Repetition> repetition = MatchRepetition(right);
  if (!repetition || !repetition->groups.fixed() || repetition->groups == 0) return {};
  Node writer = repetition->source.node();
  if (writer.Is("reshape")) writer = writer.operand(0).node();
  if (!writer.Is("scatter") && !writer.Is("update_slice")) return {};
  const Dim repeats = right.dim(1).raw() / repetition->groups.raw();
  const Value grouped =
      builder.Reshape(left, {left.dim(0), repetition->groups, repeats, left.dim(2), left.dim(3)});
  const Value result = Builder::First(
      builder.Clone(product, {grouped, builder.Broadcast(repetition->source, repetition->once)}));
  return builder.Create("reshape", {result}, {{"shape", product.result().shape()}});
}

// Kernels scale the products of queries and keys, which an extreme scale suggests are out of range
// by then. Powers of two move it to the operands, and round nothing.
Node ShareScale(Builder& builder, Node attention) {
  constexpr int kModerateExponent = 24;
  const double scale = attention.GetFloat("scale");
  const gt_dtype dtype = attention.result().dtype();
  if (!std::isnormal(scale) || dtype == GT_F16) return {};
  const int half = std::ilogb(scale) / 2;
  if (std::abs(half) <= kModerateExponent / 2) return {};
  std::vector<Value> operands = attention.operands();
  for (const int i : {0, 1})
    operands[i] = builder.Op("mul", {operands[i], builder.Scalar(dtype, std::ldexp(1.0, half))});
  return builder.Clone(attention, operands, {{"scale", std::ldexp(scale, -2 * half)}});
}

}  // namespace

Node SimplifyAttention(Builder& builder, Node node) {
  if (node.Is("matmul")) return UnrepeatCache(builder, node);
  if (!IsAttention(node)) return {};
  // The gradients of keys and values have the shapes and scales that those were given in.
  if (node.result_count() == 1) {
    if (const Node once = Unrepeat(builder, node)) return once;
    if (const Node moderate = ShareScale(builder, node)) return moderate;
  }
  return HasMask(node) ? SimplifyMask(builder, node) : Node();
}

}  // namespace geartrain::simplify
