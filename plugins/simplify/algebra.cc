// Identities of elementwise ops. Each holds for NaN, infinities and signed zeros too.
#include <cmath>
#include <optional>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// Whether x op number is x, for every x.
bool IsNeutral(Node node, double number) {
  const gt_dtype dtype = node.result().dtype();
  if (node.Is("mul") || node.Is("div") || node.Is("pow")) return number == 1;
  // -0.0 + 0.0 is 0.0, so it is the negative zero that adds nothing.
  if (node.Is("add")) return number == 0 && (!sdk::IsFloat(dtype) || std::signbit(number));
  if (node.Is("sub")) return number == 0 && !std::signbit(number);
  if (node.Is("or") || node.Is("xor")) return number == 0;
  return node.Is("and") && dtype == GT_BOOL && number == 1;
}

// The forms in which PyTorch computes these powers.
Value Power(Builder& builder, Value x, double exponent) {
  const auto square = [&] { return builder.Op("mul", {x, x}); };
  const auto invert = [&](Value y) { return builder.Op("div", {builder.Scalar(x.dtype(), 1), y}); };
  const bool is_float = sdk::IsFloat(x.dtype());
  // The half types must round once, so they take only the forms of one op.
  const bool half = sdk::IsHalf(x.dtype());
  if (exponent == 2) return square();
  if (exponent == 3 && !half) return builder.Op("mul", {square(), x});
  if (exponent == 0.5) return builder.Op("sqrt", {x});
  if (exponent == -0.5) return builder.Op("rsqrt", {x});
  if (exponent == -1 && is_float) return invert(x);
  if (exponent == -2 && is_float && !half) return invert(square());
  return {};
}

Value Binary(Builder& builder, Node node) {
  const Value a = node.operand(0);
  const Value b = node.operand(1);
  if (node.Has(GT_TRAIT_COMMUTATIVE) && IsConstant(a) && !IsConstant(b)) {
    return Builder::First(builder.Clone(node, {b, a}));
  }
  // As in the test for NaN, which no integer is.
  if (a == b && !sdk::IsFloat(a.dtype()) && (node.Is("eq") || node.Is("ne")))
    return builder.Scalar(GT_BOOL, node.Is("eq") ? 1 : 0);
  const std::optional<double> number = ScalarValue(b);
  if (!number) return {};
  if (IsNeutral(node, *number)) return a;
  return node.Is("pow") ? Power(builder, a, *number) : Value();
}

// Whether every value of one type is also a value of the other.
bool Widens(gt_dtype from, gt_dtype to) {
  if (from == GT_BOOL) return true;
  if (sdk::IsSigned(from) && sdk::IsUnsigned(to)) return false;
  return sdk::IsFloat(from) == sdk::IsFloat(to) && gt_dtype_size(from) < gt_dtype_size(to);
}

Value Convert(Builder& builder, Node node) {
  const Value x = node.operand(0);
  if (x.dtype() == node.result().dtype()) return x;
  if (!x.node().Is("convert")) return {};
  const Value original = x.node().operand(0);
  if (!Widens(original.dtype(), x.dtype())) return {};
  return builder.Convert(original, node.result().dtype());
}

Value Select(Builder& builder, Node node) {
  const Value condition = node.operand(0);
  if (const std::optional<double> known = ScalarValue(condition)) {
    return node.operand(*known != 0 ? 1 : 2);
  }
  if (!condition.node().Is("not")) return {};
  return builder.Op("select", {condition.node().operand(0), node.operand(2), node.operand(1)});
}

// The result before it is broadcast.
Value Simplified(Builder& builder, Node node) {
  if (node.Is("convert")) return Convert(builder, node);
  if (node.Is("select")) return Select(builder, node);
  if (node.operand_count() == 2) return Binary(builder, node);
  const Node inner = node.operand(0).node();
  return (node.Is("not") || node.Is("neg")) && inner.Is(node.op()) ? inner.operand(0) : Value();
}

}  // namespace

// x > 0 ? x : x * slope is the larger of the two, for a slope between 0 and 1.
Value SimplifyLeakyRelu(Builder& builder, Node node) {
  if (!node.Is("select")) return {};
  const Node compare = node.operand(0).node();
  const Value x = node.operand(1);
  const Node scaled = node.operand(2).node();
  if (!compare.Is("lt") || !scaled.Is("mul") || compare.operand(1) != x || scaled.operand(0) != x ||
      ScalarValue(compare.operand(0)) != 0)
    return {};
  const double slope = ScalarValue(scaled.operand(1)).value_or(0);
  if (!(slope > 0 && slope < 1)) return {};
  return builder.Broadcast(builder.Op("max", {x, scaled.result()}), node.result().shape());
}

Value SimplifyAlgebra(Builder& builder, Node node) {
  if (!node.Has(GT_TRAIT_ELEMENTWISE)) return {};
  const Value value = Simplified(builder, node);
  return value ? builder.Broadcast(value, node.result().shape()) : Value();
}

}  // namespace geartrain::simplify
