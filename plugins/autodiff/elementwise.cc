// Each formula takes the result's gradient g, the operands, and the result y. The half types are
// widened first, so that a gradient is rounded once.
#include <cmath>
#include <numbers>
#include <string>

#include "plugins/autodiff/rules.h"

namespace geartrain::autodiff {
namespace {

constexpr double kHalfRootPi = 0.5 / std::numbers::inv_sqrtpi;
constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;

// Where a derivative is taken.
struct Point {
  explicit Point(const Step& step)
      : node(step.node()),
        g(step.gradient().Widen()),
        x(step.x().Widen()),
        second(step.x(node.operand_count() - 1).Widen()),
        y(step.y().Widen()) {}

  // Gives 0 wherever g is 0, for a slope that may be infinite. An element that nothing depends on,
  // such as one that a `select` drops, would otherwise get 0 * inf, which is NaN.
  Tensor KeepZeros(Tensor gradient) const { return Where(Eq(g, 0), 0, gradient); }

  Node node;
  Tensor g;
  Tensor x;
  Tensor second;
  Tensor y;
};

using Formula = Tensor (*)(const Point&);

// One formula for each operand.
template <Formula... kFormulas>
void Apply(const Step& step) {
  const Point point(step);
  size_t operand = 0;
  for (const Formula formula : {kFormulas...}) step.Give(operand++, [&] { return formula(point); });
}

Tensor Same(const Point& a) { return a.g; }
Tensor Negated(const Point& a) { return -a.g; }
Tensor Flat(const Point& a) { return ZerosLike(a.g); }

Tensor OfAbs(const Point& a) { return a.g * a.x.Op("sign"); }
Tensor OfExp(const Point& a) { return a.KeepZeros(a.g * a.y); }
Tensor OfExpm1(const Point& a) { return a.KeepZeros(a.g * (a.y + 1)); }
Tensor OfLog(const Point& a) { return a.KeepZeros(a.g / a.x); }
Tensor OfLog2(const Point& a) { return a.KeepZeros(a.g / (a.x * std::numbers::ln2)); }
Tensor OfLog10(const Point& a) { return a.KeepZeros(a.g / (a.x * std::numbers::ln10)); }
Tensor OfLog1p(const Point& a) { return a.KeepZeros(a.g / (a.x + 1)); }
Tensor OfSqrt(const Point& a) { return a.KeepZeros(a.g / (a.y * 2)); }
Tensor OfRsqrt(const Point& a) { return a.KeepZeros(a.g * -0.5 * a.y * a.y * a.y); }
Tensor OfSin(const Point& a) { return a.g * a.x.Op("cos"); }
Tensor OfCos(const Point& a) { return -a.g * a.x.Op("sin"); }
Tensor OfTan(const Point& a) { return a.KeepZeros(a.g * (1 + a.y * a.y)); }
Tensor OfTanh(const Point& a) { return a.g * (1 - a.y * a.y); }
Tensor OfErf(const Point& a) { return a.g * Exp(-(a.x * a.x)) / kHalfRootPi; }
Tensor OfSigmoid(const Point& a) { return a.g * a.y * (1 - a.y); }

Tensor OfGelu(const Point& a) {
  const Tensor square = a.x * a.x;
  if (!a.node.GetFlag("tanh")) {
    const Tensor below = (a.x * (1 / std::numbers::sqrt2)).Op("erf") * 0.5 + 0.5;
    return a.g * (below + a.x * Exp(square * -0.5) * kNormalPeak);
  }
  // (1 + tanh u) / 2 is sigmoid(2u).
  constexpr double kSlope = 4 * kNormalPeak;
  constexpr double kCubic = 0.044715 * kSlope;
  const Tensor gate = (a.x * (square * kCubic + kSlope)).Op("sigmoid");
  return a.g * (gate + gate * (1 - gate) * a.x * (square * (3 * kCubic) + kSlope));
}

Tensor OfSilu(const Point& a) {
  const Tensor gate = a.x.Op("sigmoid");
  return a.g * gate * (1 + a.x * (1 - gate));
}

Tensor OfHardSigmoid(const Point& a) { return Where(Abs(a.x) < 3, a.g / 6, 0); }
Tensor OfHardSwish(const Point& a) {
  return Where(a.x <= -3, 0, Where(a.x < 3, a.g * (a.x / 3 + 0.5), a.g));
}

void Multiply(const Step& step) {
  const Point a(step);
  if (step.x(0) == step.x(1)) return step.Give(0, [&] { return a.g * 2 * a.x; });
  step.Give(0, [&] { return a.g * a.second; });
  step.Give(1, [&] { return a.g * a.x; });
}

// A sum that is to be reduced anyway is negated once it is small.
void Subtract(const Step& step) {
  const Tensor g = step.gradient();
  step.Give(0, [&] { return g; });
  step.Give(1, [&] { return -ReduceToShapeOf(step.x(1), g); });
}

Tensor OfDividend(const Point& a) {
  return a.second.node().Is("constant") ? a.g / a.second : a.KeepZeros(a.g / a.second);
}
Tensor OfDivisor(const Point& a) { return a.KeepZeros(-a.g * a.y / a.second); }
Tensor OfModulus(const Point& a) { return a.KeepZeros(-a.g * (a.x / a.second).Op("trunc")); }
Tensor OfBase(const Point& a) {
  return a.KeepZeros(Where(Eq(a.second, 0), 0, a.g * a.second * Binary("pow", a.x, a.second - 1)));
}
Tensor OfExponent(const Point& a) {
  return a.KeepZeros(Where(Eq(a.x, 0) & (a.second >= 0), 0, a.g * a.y * Log(a.x)));
}

// Of max and min. The operand that is chosen gets the gradient, and in a tie each gets half.
Tensor ShareOfExtremum(const Point& a, Tensor mine, Tensor other) {
  const Tensor lost = a.node.Is("max") ? mine < other : other < mine;
  return Where(lost, 0, Where(Eq(mine, other), a.g * 0.5, a.g));
}
Tensor OfFirstCandidate(const Point& a) { return ShareOfExtremum(a, a.x, a.second); }
Tensor OfSecondCandidate(const Point& a) { return ShareOfExtremum(a, a.second, a.x); }

Tensor PerSquaredRadius(const Point& a) {
  const Tensor square = a.x * a.x + a.second * a.second;
  return Where(Eq(square, 0), 0, a.g / square);
}
Tensor OfAtan2Y(const Point& a) { return PerSquaredRadius(a) * a.second; }
Tensor OfAtan2X(const Point& a) { return -PerSquaredRadius(a) * a.x; }

void Select(const Step& step) {
  const Tensor g = step.gradient();
  step.Give(1, [&] { return Where(step.x(), g, 0); });
  step.Give(2, [&] { return Where(step.x(), 0, g); });
}

Tensor Special(const char* kind, const Tensors& operands) {
  return operands[0].emitter().Op("special", operands, {{"kind", kind}});
}

// With respect to the last operand. Null where PyTorch has none either.
Tensor SpecialSlope(std::string_view kind, const Point& a) {
  const Tensor x = a.second;
  if (kind == "lgamma") return Special("digamma", {x});
  if (kind == "digamma") return Special("zeta", {x.Real(2), x});
  if (kind == "erfc") return -Exp(-(x * x)) / kHalfRootPi;
  if (kind == "erfcx") return 2 * x * a.y - 1 / kHalfRootPi;
  if (kind == "erfinv") return Exp(a.y * a.y) * kHalfRootPi;
  if (kind == "ndtri") return Exp(a.y * a.y * 0.5) / kNormalPeak;
  if (kind == "i0") return Special("i1", {x});
  if (kind == "i0e") return Special("i1e", {x}) - x.Op("sign") * a.y;
  if (kind == "i1") return Where(Eq(x, 0), 0.5, Special("i0", {x}) - a.y / x);
  if (kind == "i1e")
    return Where(Eq(x, 0), 0.5, Special("i0e", {x}) - a.y * (x.Op("sign") + 1 / x));
  if (kind == "zeta") return -a.x * Special("zeta", {a.x + 1, x});
  if (!kind.starts_with("igamma")) return {};
  const Tensor density = Exp((a.x - 1) * Log(x) - x - Special("lgamma", {a.x}));
  return kind == "igamma" ? density : -density;
}

void SpecialFunction(const Step& step) {
  const Point a(step);
  const std::string kind(a.node.GetString("kind"));
  if (kind == "nextafter") return Apply<Same, Flat>(step);
  const size_t last = a.node.operand_count() - 1;
  const Tensor slope = SpecialSlope(kind, a);
  if (!slope || (last == 1 && step.Wants(0))) Refuse(kind + " has no gradient for this argument");
  step.Give(last, [&] { return a.KeepZeros(a.g * slope); });
}

}  // namespace

Rules ElementwiseRules() {
  return {
      {"detach", [](const Step& s) { s.Give(1, [&] { return s.gradient(); }); }},
      {"convert", [](const Step& s) { s.Give(0, [&] { return s.gradient(); }); }},
      {"neg", Apply<Negated>},
      {"abs", Apply<OfAbs>},
      {"sign", Apply<Flat>},
      {"floor", Apply<Flat>},
      {"ceil", Apply<Flat>},
      {"trunc", Apply<Flat>},
      {"round", Apply<Flat>},
      {"exp", Apply<OfExp>},
      {"expm1", Apply<OfExpm1>},
      {"log", Apply<OfLog>},
      {"log2", Apply<OfLog2>},
      {"log10", Apply<OfLog10>},
      {"log1p", Apply<OfLog1p>},
      {"sqrt", Apply<OfSqrt>},
      {"rsqrt", Apply<OfRsqrt>},
      {"sin", Apply<OfSin>},
      {"cos", Apply<OfCos>},
      {"tan", Apply<OfTan>},
      {"tanh", Apply<OfTanh>},
      {"erf", Apply<OfErf>},
      {"sigmoid", Apply<OfSigmoid>},
      {"gelu", Apply<OfGelu>},
      {"silu", Apply<OfSilu>},
      {"hardsigmoid", Apply<OfHardSigmoid>},
      {"hardswish", Apply<OfHardSwish>},
      {"add", Apply<Same, Same>},
      {"sub", Subtract},
      {"mul", Multiply},
      {"div", Apply<OfDividend, OfDivisor>},
      {"rem", Apply<Same, OfModulus>},
      {"pow", Apply<OfBase, OfExponent>},
      {"max", Apply<OfFirstCandidate, OfSecondCandidate>},
      {"min", Apply<OfFirstCandidate, OfSecondCandidate>},
      {"atan2", Apply<OfAtan2Y, OfAtan2X>},
      {"select", Select},
      {"special", SpecialFunction},
  };
}

}  // namespace geartrain::autodiff
