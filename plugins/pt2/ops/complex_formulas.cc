// Elementwise functions of complex numbers, and the ways between complex and real tensors.
#include <cmath>
#include <numbers>

#include "plugins/pt2/ops/complex.h"
#include "plugins/pt2/ops/shared.h"

namespace geartrain::pt2 {
namespace {

// float64 if the result is, or for a bool result if an argument is. Otherwise float32.
gt_dtype WorkingDtype(Call& call) {
  const gt_dtype result = ToDtype(PartType(call.ResultMeta().scalar_type));
  if (IsFloat(result)) return result == GT_F64 ? GT_F64 : GT_F32;
  for (Alias* operand : call.scope().OperandsOf(call.node())) {
    if (operand->Read().dtype() == GT_F64) return GT_F64;
  }
  return GT_F32;
}

Complex Get(Call& call, Key key) { return GetComplex(call, key, WorkingDtype(call)); }

Tensor Magnitude(Complex z) { return Hypotenuse(z.real, z.imaginary); }

// As in PyTorch, the angle of zero has no slope.
Tensor Angle(Complex z) {
  const Tensor is_zero = Eq(z.real, 0) & Eq(z.imaginary, 0);
  const Complex guarded = EachPart(
      z, [&](Tensor x) { return x.emitter().for_training() ? Where(is_zero, x.Detach(), x) : x; });
  return Binary("atan2", guarded.imaginary, guarded.real);
}

Complex Polar(Tensor size, Tensor angle) {
  return {size * angle.Op("cos"), size * angle.Op("sin")};
}
Complex TimesI(Complex z) { return {-z.imaginary, z.real}; }
Complex OverI(Complex z) { return {z.imaginary, -z.real}; }
Complex One(Complex like) { return FromReal(like.real.Real(1)); }

Complex Where(Tensor condition, Complex a, Complex b) {
  return {notation::Where(condition, a.real, b.real),
          notation::Where(condition, a.imaginary, b.imaginary)};
}
using notation::Where;

// The divisor is scaled first, since its square may overflow or vanish.
Complex Divide(Complex a, Complex b) {
  const Tensor scale = Maximum(Abs(b.real), Abs(b.imaginary)).Detach();
  const Complex unit = EachPart(b, [&](Tensor x) { return x / scale; });
  const Tensor square = unit.real * unit.real + unit.imaginary * unit.imaginary;
  return Where(Eq(scale, 0), EachPart(a, [&](Tensor x) { return x.Detach() / scale; }),
               EachPart(a * Conjugate(unit), [&](Tensor x) { return x / square / scale; }));
}

Complex Exponential(Complex z) {
  const Complex y = Polar(Exp(z.real), z.imaginary);
  // An infinite size times a sine of 0 is 0.
  return {y.real, Where(Eq(z.imaginary, 0) & IsNan(y.imaginary), z.imaginary, y.imaginary)};
}

Complex Logarithm(Complex z) { return {Log(Magnitude(z)), Angle(z)}; }

// The larger part is a sum without cancellation, and the other follows from it.
Complex SquareRoot(Complex z) {
  const Tensor larger = Sqrt(Magnitude(z) * 0.5 + Abs(z.real) * 0.5);
  const Tensor smaller = Where(Eq(larger, 0), z.imaginary, z.imaginary / (larger * 2));
  const Tensor below = Ne(z.imaginary.Detach().Op("special", {{"kind", "signbit"}}), 0);
  const Tensor sign = Where(below, larger.Real(-1), 1);
  return Where(z.real < 0, Complex{smaller * sign, larger * sign}, Complex{larger, smaller});
}

Tensor Cosh(Tensor x) { return (Exp(x) + Exp(-x)) * 0.5; }
Tensor Sinh(Tensor x) { return (x.Op("expm1") - (-x).Op("expm1")) * 0.5; }

Complex Cosh(Complex z) {
  return {Cosh(z.real) * z.imaginary.Op("cos"), Sinh(z.real) * z.imaginary.Op("sin")};
}
Complex Sinh(Complex z) {
  return {Sinh(z.real) * z.imaginary.Op("cos"), Cosh(z.real) * z.imaginary.Op("sin")};
}
Complex Tanh(Complex z) {
  const Tensor real = z.real.Op("tanh");
  const Tensor imaginary = z.imaginary.Op("tan");
  return Divide({real, imaginary}, {real.Real(1), real * imaginary});
}

template <Complex (*kFunction)(Complex)>
Results OfOne(Call& call) {
  return ComplexResult(call, kFunction(Get(call, 0)));
}

template <Tensor (*kFunction)(Complex)>
Tensor RealOfOne(Call& call) {
  return kFunction(Get(call, 0)).To(call.ResultType().dtype);
}

Complex Reciprocal(Complex z) { return Divide(One(z), z); }
Complex Square(Complex z) { return z * z; }
Complex InverseRoot(Complex z) { return Reciprocal(SquareRoot(z)); }
Complex Cos(Complex z) { return Cosh(TimesI(z)); }
Complex Sin(Complex z) { return OverI(Sinh(TimesI(z))); }
Complex Tan(Complex z) { return OverI(Tanh(TimesI(z))); }
Complex Sigmoid(Complex z) { return Reciprocal(One(z) + Exponential(z * -1.0)); }
Complex Log2(Complex z) { return Logarithm(z) * std::numbers::log2e; }
Complex Log10(Complex z) { return Logarithm(z) * std::numbers::log10e; }
Complex Sign(Complex z) {
  const Tensor size = Magnitude(z);
  return EachPart(z, [&](Tensor x) { return x / Where(Eq(size, 0), INFINITY, size); });
}

Tensor IsAnyNan(Complex z) { return IsNan(z.real) | IsNan(z.imaginary); }
Tensor IsAnyInfinite(Complex z) { return IsInfinite(z.real) | IsInfinite(z.imaginary); }
Tensor IsFinite(Complex z) { return ~(IsAnyNan(z) | IsAnyInfinite(z)); }
Tensor IsReal(Complex z) { return Eq(z.imaginary, 0); }

Results Multiply(Call& call) {
  const Complex a = Get(call, 0);
  const Complex b = Get(call, 1);
  if (!IsComplex(call.GetBinding(1))) return ComplexResult(call, a * b.real);
  return ComplexResult(call, IsComplex(call.GetBinding(0)) ? a * b : b * a.real);
}

Results Quotient(Call& call) {
  RefuseUnless(!call.Has("rounding_mode"), "complex numbers cannot be rounded");
  const Complex a = Get(call, 0);
  const Complex b = Get(call, 1);
  if (IsComplex(call.GetBinding(1))) return ComplexResult(call, Divide(a, b));
  return ComplexResult(call, EachPart(a, [&](Tensor x) { return x / b.real; }));
}

Results Power(Call& call) {
  const Complex base = Get(call, 0);
  const Complex exponent = Get(call, 1);
  if (const Binding given = call.GetBinding(1);
      given.scalar && given.scalar->fixed() && !IsComplex(given)) {
    const double power = given.scalar->ToDouble();
    if (power == 0.5) return ComplexResult(call, SquareRoot(base));
    if (power == 1) return ComplexResult(call, base);
    if (power == 2) return ComplexResult(call, base * base);
    if (power == 3) return ComplexResult(call, base * base * base);
    if (power == -1) return ComplexResult(call, Reciprocal(base));
  }
  const Complex y = Exponential(exponent * Logarithm(base));
  const Tensor vanishes = Eq(base.real, 0) & Eq(base.imaginary, 0) & (exponent.real > 0);
  const Tensor is_one = Eq(exponent.real, 0) & Eq(exponent.imaginary, 0);
  return ComplexResult(call, Where(is_one, One(y), Where(vanishes, One(y) * 0.0, y)));
}

Results AddScaled(Call& call) {
  const Complex a = Get(call, 1);
  const Complex b = Get(call, 2);
  const Complex term = call.op() == "addcmul" ? a * b : Divide(a, b);
  return ComplexResult(call, Get(call, 0) + (call.Has("value") ? term * Get(call, "value") : term));
}

Results Interpolate(Call& call) {
  const Complex start = Get(call, 0);
  return ComplexResult(call, start + Get(call, 2) * (Get(call, 1) - start));
}

Tensor Compare(Call& call) {
  const Complex a = Get(call, 0);
  const Complex b = Get(call, 1);
  const Tensor equal = Eq(a.real, b.real) & Eq(a.imaginary, b.imaginary);
  return call.op() == "eq" ? equal : ~equal;
}

Tensor Norm(Call& call) {
  call.Ignore({"dtype"});  // The result's type reflects it.
  const Tensor sizes = Magnitude(Get(call, 0)).WithRank(1);
  Ints axes = call.Axes("dim", sizes.rank());
  if (axes.empty()) axes = Span(0, sizes.rank());
  const Tensor norm = VectorNorm(sizes, call.Float(call.op() == "norm" ? "p" : "ord", 2), axes);
  const bool keeps = call.Flag("keepdim") && call.Input().rank() > 0;
  return (keeps ? norm : norm.Squeeze(axes)).To(call.ResultType().dtype);
}

// Each part has half of the variance.
Results Noise(Call& call) {
  const Translation& real = *FindOperator(call.node().target).translation;
  const Complex z = {real(call).at(0).tensor, real(call).at(0).tensor};
  return ComplexResult(call, z * (call.op().starts_with("randn") ? 1 / std::numbers::sqrt2 : 1));
}

Results ViewAsComplex(Call& call) {
  const Binding z = call.tracer().ViewAsComplex(call.GetAlias(0));
  return {Result(z.alias, z.imaginary)};
}

// The parts lie apart, so this is a copy, and is right only while neither side changes.
Alias* ViewAsReal(Call& call) {
  const Binding z = call.GetBinding(0);
  Alias* pairs =
      call.tracer().NewRoot(Pairs({z.alias->Read(), z.imaginary->Read()}), &call.ResultMeta());
  for (Alias* alias : {pairs, z.alias, z.imaginary}) alias->Freeze();
  return pairs;
}

}  // namespace

Rows ComplexFormulas() {
  return {
      {"complex", [](Call& c) { return ComplexResult(c, {c.Get(0), c.Get(1)}); }},
      {"polar", [](Call& c) { return ComplexResult(c, Polar(c.Get(0), c.Get(1))); }},
      {"view_as_complex", ViewAsComplex},
      {"view_as_real", ViewAsReal},
      {"real", [](Call& c) { return c.GetAlias(0); }},
      {"imag", [](Call& c) { return c.GetBinding(0).imaginary; }},
      {"conj_physical _conj_physical", OfOne<Conjugate>},
      {"mul multiply", Multiply},
      {"div divide true_divide", Quotient},
      {"pow", Power},
      {"addcmul addcdiv", AddScaled},
      {"lerp", Interpolate},
      {"chalf",
       [](Call& c) {
         c.IgnorePlacement();
         return ComplexResult(c, Get(c, 0));
       }},
      {"reciprocal", OfOne<Reciprocal>},
      {"square", OfOne<Square>},
      {"sqrt", OfOne<SquareRoot>},
      {"rsqrt", OfOne<InverseRoot>},
      {"exp", OfOne<Exponential>},
      {"log", OfOne<Logarithm>},
      {"log2", OfOne<Log2>},
      {"log10", OfOne<Log10>},
      {"sin", OfOne<Sin>},
      {"cos", OfOne<Cos>},
      {"tan", OfOne<Tan>},
      {"sinh", OfOne<Sinh>},
      {"cosh", OfOne<Cosh>},
      {"tanh", OfOne<Tanh>},
      {"sigmoid", OfOne<Sigmoid>},
      {"sgn", OfOne<Sign>},
      {"abs absolute", RealOfOne<Magnitude>},
      {"angle", RealOfOne<Angle>},
      {"isnan", RealOfOne<IsAnyNan>},
      {"isinf", RealOfOne<IsAnyInfinite>},
      {"isfinite", RealOfOne<IsFinite>},
      {"isreal", RealOfOne<IsReal>},
      {"eq ne", Compare},
      {"norm linalg_vector_norm", Norm},
      {"rand rand_like randn randn_like", Noise},
  };
}

}  // namespace geartrain::pt2
