// Elementwise arithmetic, comparison, logic and selection.
#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

using enum Promotion;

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
  return ClampToLimits(x[0], has_min ? x[1] : Tensor(), has_max ? x.back() : Tensor());
}

Tensor IsClose(Call& call, Tensor a, Tensor b) {
  Tensor close = Eq(a, b);
  if (call.Flag("equal_nan")) close = close | (IsNan(a) & IsNan(b));
  const gt_dtype real = IsFloat(a.dtype()) ? a.dtype() : GT_F32;
  const Tensor error = Abs(a.To(real) - b.To(real));
  const Tensor allowed = call.Float("atol", 1e-8) + Abs(call.Float("rtol", 1e-5) * b.To(real));
  return close | (~IsInfinite(error) & (error <= allowed));
}

Results Select(Call& call) {
  if (call.node().inputs.size() == 1) return TrueCoordinates(call);
  const Tensors x = Promote(call, {"self", "other"}, kCommon).operands;
  return {Where(call.Get("condition").To(GT_BOOL), x[0], x[1])};
}

Tensor MaskedFill(Call& call) {
  const Tensor x = call.Input();
  return Where(call.Get("mask"), call.Operand("value", x.dtype()), x);
}

Tensor GreatestCommonDivisor(Call&, Tensor a, Tensor b) {
  RefuseUnless(!IsFloat(a.dtype()), "only integers have divisors");
  return Binary("gcd", a, b);
}

Tensor LeastCommonMultiple(Call& call, Tensor a, Tensor b) {
  const Tensor divisor = GreatestCommonDivisor(call, a, b);
  return Abs(a / Where(Eq(divisor, 0), 1, divisor) * b);
}

Tensor FloatPower(Call& call) {
  const Tensor base = call.Operand(0, GT_F64);
  return Power(call, base, call.Operand(1, GT_F64));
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
      {"remainder", kCommon, [](Call&, Tensor a, Tensor b) { return FloorRemainder(a, b); }},
      {"fmod", kCommon, [](Call&, Tensor a, Tensor b) { return Binary("rem", a, b); }},
      {"pow", kCommon, Power},
      {"float_power", FloatPower},
      {"gcd", kCommon, GreatestCommonDivisor},
      {"lcm", kCommon, LeastCommonMultiple},
      {"heaviside", kCommon,
       [](Call&, Tensor x, Tensor at_zero) {
         return Where(Eq(x, 0), at_zero, (x > 0).To(x.dtype()));
       }},
      {"square", kCommon, [](Call&, Tensor x) { return x * x; }},
      {"neg negative", kCommon, [](Call&, Tensor x) { return -x; }},
      {"abs absolute", kCommon, [](Call&, Tensor x) { return Abs(x); }},
      {"sign sgn", kCommon,
       [](Call&, Tensor x) { return x.dtype() == GT_BOOL ? x : x.Op("sign"); }},
      {"addcmul", kFormula,
       [](Call& c, Tensor x, Tensor a, Tensor b) { return x + c.Scaled(a, "value") * b; }},
      {"addcdiv", kFormula,
       [](Call& c, Tensor x, Tensor a, Tensor b) { return x + c.Scaled(a, "value") / b; }},
      {"lerp", kFormula,
       [](Call&, Tensor a, Tensor b, Tensor weight) { return Lerp(a, b, weight); }},
      {"maximum", kCommon, [](Call&, Tensor a, Tensor b) { return Maximum(a, b); }},
      {"minimum", kCommon, [](Call&, Tensor a, Tensor b) { return Minimum(a, b); }},
      {"fmax", kCommon, [](Call&, Tensor a, Tensor b) { return Where(IsNan(b) | (a >= b), a, b); }},
      {"fmin", kCommon, [](Call&, Tensor a, Tensor b) { return Where(IsNan(b) | (a <= b), a, b); }},
      {"clamp clip clamp_min clamp_max", ClampToArguments},
      {"eq", kCommon, [](Call&, Tensor a, Tensor b) { return Eq(a, b); }},
      {"ne not_equal", kCommon, [](Call&, Tensor a, Tensor b) { return Ne(a, b); }},
      {"lt less", kCommon, [](Call&, Tensor a, Tensor b) { return a < b; }},
      {"le less_equal", kCommon, [](Call&, Tensor a, Tensor b) { return a <= b; }},
      {"gt greater", kCommon, [](Call&, Tensor a, Tensor b) { return a > b; }},
      {"ge greater_equal", kCommon, [](Call&, Tensor a, Tensor b) { return a >= b; }},
      {"isclose", kCommon, IsClose},
      {"isnan", kCommon, [](Call&, Tensor x) { return IsNan(x); }},
      {"isreal", kBool, [](Call&, Tensor x) { return x.Real(1).Broadcast(x.shape()); }},
      {"isinf", kCommon, [](Call&, Tensor x) { return IsInfinite(x); }},
      {"isposinf", kCommon,
       [](Call&, Tensor x) { return IsInfinite(IsFloat(x.dtype()) ? Maximum(x, 0) : x); }},
      {"isneginf", kCommon,
       [](Call&, Tensor x) { return IsInfinite(IsFloat(x.dtype()) ? Minimum(x, 0) : x); }},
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
