// Functions of a float's sign, exponent and mantissa.
#include <cmath>
#include <numbers>

#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

using enum Promotion;

Tensor SignBit(Tensor x) {
  return IsFloat(x.dtype()) ? Ne(x.Op("special", {{"kind", "signbit"}}), 0) : x < 0;
}

// In two steps, because the power may be out of range when the product is not.
Tensor TimesPowerOfTwo(Tensor x, Tensor exponent) {
  const Tensor half = (exponent * 0.5).Op("trunc");
  const Tensor first = x * Binary("pow", 2, half);
  return first * Binary("pow", 2, Where(IsInfinite(half), 0, exponent - half));
}

// The e for which |x| / 2^e is in [0.5, 1), or 0 if there is none. Both are float64.
Tensor Exponent(Tensor x) {
  // The logarithm is a little off, so it only says which power of two is near.
  const Tensor near = (Log(Abs(x)) / std::numbers::ln2).Op("round");
  const Tensor exponent = near + (TimesPowerOfTwo(Abs(x), -near) >= 1).To(GT_F64);
  return Where(Abs(near) < INFINITY, exponent, 0);
}

Results Frexp(Call& call) {
  const Tensor x = call.Input().To(GT_F64);
  const Tensor exponent = Exponent(x);
  return {TimesPowerOfTwo(x, -exponent).To(call.Input().dtype()), exponent.To(GT_I32)};
}

Tensor Ldexp(Call& call) {
  const Tensor x = call.Input().To(GT_F64);
  return TimesPowerOfTwo(x, call.Get("other").To(GT_F64)).To(call.ResultType().dtype);
}

}  // namespace

Rows RepresentationOps() {
  return {
      {"signbit", kCommon, [](Call&, Tensor x) { return SignBit(x); }},
      {"copysign", kFloat,
       [](Call&, Tensor a, Tensor b) {
         return WithZeroSlope(Where(SignBit(b), -Abs(a), Abs(a)), b);
       }},
      {"frexp", Frexp},
      {"ldexp", Ldexp},
  };
}

}  // namespace geartrain::pt2
