// Elementwise arithmetic, comparison, logic and selection.
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

using enum Promotion;

// Where a truncating division lies one above the floor.
Tensor RoundedUp(Tensor remainder, Tensor divisor) {
  return Ne(remainder, 0) & Ne(remainder < 0, divisor < 0);
}

Tensor FloorDivide(Tensor a, Tensor b) {
  const Tensor remainder = Binary("rem", a, b);
  const Tensor correction = RoundedUp(remainder, b).To(a.dtype());
  if (!IsFloat(a.dtype())) return a / b - correction;
  // floor(a / b) is wrong where the quotient rounds up to an integer.
  const Tensor quotient = (a - remainder) / b - correction;
  const Tensor floor = quotient.Op("floor");
  return Where(Eq(b, 0), a / b, Where(quotient - floor > 0.5, floor + 1, floor));
}

Tensor Remainder(Call&, Tensor a, Tensor b) {
  const Tensor remainder = Binary("rem", a, b);
  return Where(RoundedUp(remainder, b), remainder + b, remainder);
}

Tensor Divide(Call& call) {
  const std::string_view mode = call.Text("rounding_mode");
  const Promoted x = Promote(call, {0, 1}, mode.empty() ? kFloat : kFormula);
  const Tensor a = x.operands[0];
  const Tensor b = x.operands[1];
  if (mode == "floor") return x.Round(FloorDivide(a, b));
  RefuseUnless(mode.empty() || mode == "trunc", "this rounding mode is not supported");
  const Tensor quotient = x.Round(a / b);
  return mode == "trunc" && IsFloat(x.dtype) ? quotient.Op("trunc") : quotient;
}

Tensor Power(Call& call, Tensor a, Tensor b) {
  if (IsFloat(a.dtype()) && !call.IsTensor(1) && call.GetScalar(1).fixed()) {
    // PyTorch takes a root here, which differs from pow at -inf.
    if (call.Float(1, 0) == 0.5) return Sqrt(a);
    if (call.Float(1, 0) == -0.5) return a.Op("rsqrt");
  }
  return Binary("pow", a, b);
}

Tensor ClampToArguments(Call& call) {
  const bool has_min = call.Has("min");
  const bool has_max = call.Has("max");
  std::vector<Key> keys = {0};
  if (has_min) keys.emplace_back("min");
  if (has_max) keys.emplace_back("max");
  const Tensors x = Promote(call, keys, kCommon).operands;
  const Tensor raised = has_min ? Maximum(x[0], x[1]) : x[0];
  return has_max ? Minimum(raised, x.back()) : raised;
}

Tensor Lerp(Call&, Tensor start, Tensor end, Tensor weight) {
  const Tensor gap = end - start;
  return Where(Abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight));
}

Tensor IsClose(Call& call, Tensor a, Tensor b) {
  Tensor close = Eq(a, b);
  if (call.Flag("equal_nan")) close = close | (IsNan(a) & IsNan(b));
  const gt_dtype real = IsFloat(a.dtype()) ? a.dtype() : GT_F32;
  const Tensor error = Abs(a.To(real) - b.To(real));
  const Tensor allowed = call.Float("atol", 1e-8) + Abs(call.Float("rtol", 1e-5) * b.To(real));
  return close | (~IsInfinite(error) & (error <= allowed));
}

Tensor Select(Call& call) {
  const Tensors x = Promote(call, {"self", "other"}, kCommon).operands;
  return Where(call.Get("condition").To(GT_BOOL), x[0], x[1]);
}

Tensor MaskedFill(Call& call) {
  const Tensor x = call.Input();
  return Where(call.Get("mask"), call.Operand("value", x.dtype()), x);
}

}  // namespace

Rows ArithmeticOps() {
  return {
      {"add", kArithmetic, [](Call& c, Tensor a, Tensor b) { return a + c.Scaled(b, "alpha"); }},
      {"sub subtract", kArithmetic,
       [](Call& c, Tensor a, Tensor b) { return a - c.Scaled(b, "alpha"); }},
      {"rsub", kArithmetic, [](Call& c, Tensor a, Tensor b) { return b - c.Scaled(a, "alpha"); }},
      {"mul multiply", kArithmetic, [](Call&, Tensor a, Tensor b) { return a * b; }},
      {"div divide true_divide", Divide},
      {"floor_divide", kFormula, [](Call&, Tensor a, Tensor b) { return FloorDivide(a, b); }},
      {"remainder", kCommon, Remainder},
      {"fmod", kCommon, [](Call&, Tensor a, Tensor b) { return Binary("rem", a, b); }},
      {"pow", kCommon, Power},
      {"square", kCommon, [](Call&, Tensor x) { return x * x; }},
      {"neg negative", kCommon, [](Call&, Tensor x) { return -x; }},
      {"abs absolute", kCommon, [](Call&, Tensor x) { return Abs(x); }},
      {"sign sgn", kCommon,
       [](Call&, Tensor x) { return x.dtype() == GT_BOOL ? x : x.Op("sign"); }},
      {"addcmul", kFormula,
       [](Call& c, Tensor x, Tensor a, Tensor b) { return x + c.Scaled(a, "value") * b; }},
      {"addcdiv", kFormula,
       [](Call& c, Tensor x, Tensor a, Tensor b) { return x + c.Scaled(a, "value") / b; }},
      {"lerp", kFormula, Lerp},
      {"maximum", kCommon, [](Call&, Tensor a, Tensor b) { return Maximum(a, b); }},
      {"minimum", kCommon, [](Call&, Tensor a, Tensor b) { return Minimum(a, b); }},
      {"fmax", kCommon, [](Call&, Tensor a, Tensor b) { return Where(IsNan(a) | (a < b), b, a); }},
      {"fmin", kCommon, [](Call&, Tensor a, Tensor b) { return Where(IsNan(a) | (a > b), b, a); }},
      {"clamp clip clamp_min clamp_max", ClampToArguments},
      {"eq", kCommon, [](Call&, Tensor a, Tensor b) { return Eq(a, b); }},
      {"ne not_equal", kCommon, [](Call&, Tensor a, Tensor b) { return Ne(a, b); }},
      {"lt less", kCommon, [](Call&, Tensor a, Tensor b) { return a < b; }},
      {"le less_equal", kCommon, [](Call&, Tensor a, Tensor b) { return a <= b; }},
      {"gt greater", kCommon, [](Call&, Tensor a, Tensor b) { return a > b; }},
      {"ge greater_equal", kCommon, [](Call&, Tensor a, Tensor b) { return a >= b; }},
      {"isclose", kCommon, IsClose},
      {"isnan", kCommon, [](Call&, Tensor x) { return IsNan(x); }},
      {"isinf", kCommon, [](Call&, Tensor x) { return IsInfinite(x); }},
      {"isposinf", kCommon, [](Call&, Tensor x) { return IsInfinite(x) & (x > 0); }},
      {"isneginf", kCommon, [](Call&, Tensor x) { return IsInfinite(x) & (x < 0); }},
      {"isfinite", kCommon, [](Call&, Tensor x) { return ~(IsInfinite(x) | IsNan(x)); }},
      {"logical_not", kBool, [](Call&, Tensor x) { return ~x; }},
      {"logical_and", kBool, [](Call&, Tensor a, Tensor b) { return a & b; }},
      {"logical_or", kBool, [](Call&, Tensor a, Tensor b) { return a | b; }},
      {"logical_xor", kBool, [](Call&, Tensor a, Tensor b) { return Ne(a, b); }},
      {"bitwise_not", kCommon, [](Call&, Tensor x) { return ~x; }},
      {"bitwise_and __and__", kCommon, [](Call&, Tensor a, Tensor b) { return a & b; }},
      {"bitwise_or __or__", kCommon, [](Call&, Tensor a, Tensor b) { return a | b; }},
      {"bitwise_xor __xor__", kCommon,
       [](Call&, Tensor a, Tensor b) { return Binary("xor", a, b); }},
      {"bitwise_left_shift __lshift__", kCommon,
       [](Call&, Tensor a, Tensor b) { return Binary("shift_left", a, b); }},
      {"bitwise_right_shift __rshift__", kCommon,
       [](Call&, Tensor a, Tensor b) { return Binary("shift_right", a, b); }},
      {"where", Select},
      {"masked_fill", MaskedFill},
  };
}

}  // namespace geartrain::pt2
