#include "plugins/pt2/trace/size_arithmetic.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>

#include "geartrain/kit/refusal.h"

namespace geartrain::pt2 {
namespace {

using sdk::Dim;
using F = Fraction;

F Exact(F x) {
  RefuseUnless(!x.rounded, "a size depends on how floats are rounded");
  return x;
}

F Negate(F x) { return {0 - x.numerator, x.denominator, x.rounded}; }
F Floor(F x) { return {FloorDiv(x.numerator, x.denominator)}; }
F Ceil(F x) { return Negate(Floor(Negate(x))); }
F Trunc(F x) { return {Max(Floor(x).numerator, 0) + Min(Ceil(x).numerator, 0)}; }
F Not(F x) { return {Equal(x.numerator, 0)}; }
F IsLess(F a, F b) { return {Less(a.numerator * b.denominator, b.numerator * a.denominator)}; }
F IsEqual(F a, F b) { return {Equal(a.numerator * b.denominator, b.numerator * a.denominator)}; }

F Add(F a, F b) {
  return {Exact(a).numerator * b.denominator + Exact(b).numerator * a.denominator,
          a.denominator * b.denominator};
}

F Multiply(F a, F b) {
  return {Exact(a).numerator * Exact(b).numerator, a.denominator * b.denominator};
}

F Divide(F a, F b) {
  if (b.numerator.upper_bound() < 0) return Divide(Negate(a), Negate(b));
  RefuseUnless(b.numerator.lower_bound() >= 0, "a size is divided by a number of unknown sign");
  const Dim divisor = a.denominator * Exact(b).numerator;
  const bool power_of_two = divisor.fixed() && (divisor.raw() & (divisor.raw() - 1)) == 0;
  return {Exact(a).numerator * b.denominator, divisor, !power_of_two};
}

F Power(F base, F exponent) {
  const Dim times = exponent.Whole();
  RefuseUnless(times.fixed() && times.raw() >= 0 && times.raw() < 64,
               "a size has an exponent that is not a small natural number");
  F result = {1};
  for (int64_t i = 0; i < times.raw(); ++i) result = Multiply(result, base);
  return result;
}

// The bitwise operators are taken only where they are the logical ones.
Dim Truth(F x) {
  RefuseUnless(x.Whole().lower_bound() >= 0 && x.Whole().upper_bound() <= 1,
               "bitwise arithmetic on sizes is not supported");
  return x.numerator;
}

struct Function {
  std::string_view names;  // Each between spaces.
  F (*unary)(F);
  F (*binary)(F, F);  // Folded over two or more operands.
};

constexpr Function kFunctions[] = {
    {" Integer ToFloat Identity pos float sym_float ", [](F x) { return x; }},
    {" neg ", Negate},
    {" Abs abs ",
     [](F x) { return F{Max(x.numerator, 0 - x.numerator), x.denominator, x.rounded}; }},
    {" FloorToInt floor ", Floor},
    {" CeilToInt ceiling ceil ", Ceil},
    {" TruncToInt TruncToFloat trunc int sym_int ", Trunc},
    {" Not not sym_not ", Not},
    {" Add add ", nullptr, Add},
    {" sub ", nullptr, [](F a, F b) { return Add(a, Negate(b)); }},
    {" Mul mul ", nullptr, Multiply},
    {" IntTrueDiv FloatTrueDiv truediv ", nullptr, Divide},
    {" Rational ", nullptr, [](F a, F b) { return Multiply(a, F{1, b.Whole()}); }},
    {" Pow PowByNatural FloatPow pow ", nullptr, Power},
    {" FloorDiv CleanDiv floordiv ", nullptr,
     [](F a, F b) { return F{FloorDiv(a.Whole(), b.Whole())}; }},
    {" Mod PythonMod mod ", nullptr, [](F a, F b) { return F{Mod(a.Whole(), b.Whole())}; }},
    {" lshift ", nullptr, [](F a, F b) { return Multiply(a, Power({2}, b)); }},
    {" rshift ", nullptr, [](F a, F b) { return Floor(Divide(a, Power({2}, b))); }},
    {" Max max sym_max ", nullptr, [](F a, F b) { return F{Max(a.Whole(), b.Whole())}; }},
    {" Min min sym_min ", nullptr, [](F a, F b) { return F{Min(a.Whole(), b.Whole())}; }},
    {" And and and_ ", nullptr, [](F a, F b) { return F{Min(Truth(a), Truth(b))}; }},
    {" Or or or_ ", nullptr, [](F a, F b) { return F{Max(Truth(a), Truth(b))}; }},
    {" Equality Eq eq ", nullptr, IsEqual},
    {" Unequality Ne ne ", nullptr, [](F a, F b) { return Not(IsEqual(a, b)); }},
    {" StrictLessThan lt ", nullptr, IsLess},
    {" StrictGreaterThan gt ", nullptr, [](F a, F b) { return IsLess(b, a); }},
    {" LessThan le ", nullptr, [](F a, F b) { return Not(IsLess(b, a)); }},
    {" GreaterThan ge ", nullptr, [](F a, F b) { return Not(IsLess(a, b)); }},
};

}  // namespace

Dim Fraction::Whole() const {
  RefuseUnless(numerator.valid(), "a size overflows or is divided by zero");
  if (denominator == 1) return numerator;
  RefuseUnless(Mod(numerator, denominator) == 0, "a size may not be an integer");
  return FloorDiv(numerator, denominator);
}

Fraction ExactFraction(double number) {
  // With at most 24 significant bits, a product with any plausible size is exact in a double.
  constexpr int64_t kLimit = int64_t{1} << 24;
  for (int64_t denominator = 1; denominator < kLimit; denominator *= 2) {
    const double scaled = number * static_cast<double>(denominator);
    if (std::abs(scaled) < kLimit && scaled == std::floor(scaled)) {
      return {static_cast<int64_t>(scaled), denominator};
    }
  }
  Refuse("a size depends on how floats are rounded");
}

Fraction ApplySizeFunction(std::string_view function, const std::vector<Fraction>& operands) {
  function.remove_prefix(function.rfind('.') + 1);
  if ((function == "sym_ite" || function == "Where") && operands.size() == 3) {
    const Dim chosen = Truth(operands[0]);
    return {chosen * operands[1].Whole() + (1 - chosen) * operands[2].Whole()};
  }
  const std::string key = " " + std::string(function) + " ";
  for (const Function& known : kFunctions) {
    if (known.names.find(key) == std::string_view::npos) continue;
    if (known.unary != nullptr && operands.size() == 1) return known.unary(operands[0]);
    if (known.binary == nullptr || operands.size() < 2) break;
    Fraction result = operands[0];
    for (size_t i = 1; i < operands.size(); ++i) result = known.binary(result, operands[i]);
    return result;
  }
  Refuse("the function " + std::string(function) + " is not supported on sizes");
}

}  // namespace geartrain::pt2
