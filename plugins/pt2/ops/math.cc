// Elementwise functions of real numbers.
#include <cmath>
#include <numbers>
#include <string>

#include "absl/strings/strip.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

using enum Promotion;
using std::numbers::ln2;
using std::numbers::pi;

// For operators that have the name of their IR op.
Tensor SameName(Call& call, Tensor x) {
  return x.Op(std::string(absl::StripPrefix(call.op(), "special_")).c_str());
}

Tensor Rounded(Tensor x, const char* op) { return IsFloat(x.dtype()) ? x.Op(op) : x; }

Tensor Round(Call& call, Tensor x) {
  const int64_t decimals = call.Int("decimals", 0);
  if (decimals == 0) return Rounded(x, "round");
  const double scale = std::pow(10.0, std::abs(decimals));
  return decimals > 0 ? (x * scale).Op("round") / scale : (x / scale).Op("round") * scale;
}

// The hyperbolic functions avoid exp(x), which overflows before they do.
Tensor Sinh(Call&, Tensor x) {
  const Tensor half = x * 0.5;
  return (half.Op("expm1") - (-half).Op("expm1")) * 0.5 * (Exp(half) + Exp(-half));
}

Tensor Cosh(Call& call, Tensor x) {
  const Tensor root = Exp(Abs(x) * 0.5);
  return WithPath(root * 0.5 * root + 0.5 / root / root, [&] { return Sloped(x, Sinh(call, x)); });
}

// Beyond this, adding 1 to a square changes nothing, and the square may overflow.
constexpr double kHuge = 1e9;

Tensor Asinh(Call&, Tensor x) {
  const Tensor a = Abs(x);
  const Tensor root = Sqrt(1 + a * a);
  const Tensor moderate = (a + a * a / (1 + root)).Op("log1p");
  return WithPath(Where(a > kHuge, Log(a) + ln2, moderate) * x.Op("sign"),
                  [&] { return Sloped(x, 1 / Where(a > kHuge, a, root)); });
}

// The slopes of these three are quotients, so that a result which nothing reads gives no NaN.
Tensor Acosh(Call&, Tensor x) {
  const Tensor root = Sqrt(x - 1) * Sqrt(x + 1);
  return WithPath(Where(x > kHuge, Log(x) + ln2, (x - 1 + root).Op("log1p")),
                  [&] { return x / root.Detach(); });
}

Tensor Cosine(Tensor sine) { return Sqrt((1 - sine) * (1 + sine)); }

Tensor Asin(Call&, Tensor x) {
  const Tensor cosine = Cosine(x);
  return WithPath(Binary("atan2", x, cosine), [&] { return x / cosine.Detach(); });
}

Tensor Acos(Call&, Tensor x) {
  const Tensor sine = Cosine(x);
  return WithPath(Binary("atan2", sine, x), [&] { return -x / sine.Detach(); });
}

Tensor LogAddExp2(Call&, Tensor a, Tensor b) {
  const Tensor excess = Binary("pow", 2, -Abs(a - b)).Op("log1p") / ln2;
  return Where(IsInfinite(a) & Eq(a, b), a, Maximum(a, b) + excess);
}

Tensor Logit(Call& call, Tensor x) {
  const double epsilon = call.Float("eps", -1);
  if (epsilon >= 0) x = Where(x < epsilon, epsilon, Where(x > 1 - epsilon, 1 - epsilon, x));
  return Log(x / (1 - x));
}

Tensor NanToNum(Call& call, Tensor x) {
  if (!IsFloat(x.dtype())) {
    call.Ignore({"nan", "posinf", "neginf"});  // An integer is none of these.
    return x;
  }
  const double largest = LargestFloat(x.dtype());
  const double nan = call.Float("nan", 0);
  const double above = call.Float("posinf", largest);
  const double below = call.Float("neginf", -largest);
  return Where(IsNan(x), nan, Where(Eq(x, INFINITY), above, Where(Eq(x, -INFINITY), below, x)));
}

}  // namespace

Rows MathOps() {
  return {
      {"exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tan tanh erf sigmoid special_expm1 "
       "special_log1p special_erf",
       kFloat, SameName},
      {"special_expit", kFloat, [](Call&, Tensor x) { return x.Op("sigmoid"); }},
      {"reciprocal", kFloat, [](Call&, Tensor x) { return 1 / x; }},
      {"exp2 special_exp2", kFloat, [](Call&, Tensor x) { return Binary("pow", 2, x); }},
      {"floor", kCommon, [](Call&, Tensor x) { return Rounded(x, "floor"); }},
      {"ceil", kCommon, [](Call&, Tensor x) { return Rounded(x, "ceil"); }},
      {"trunc fix", kCommon, [](Call&, Tensor x) { return Rounded(x, "trunc"); }},
      {"round special_round", kFormula, Round},
      {"frac", kCommon, [](Call&, Tensor x) { return x - x.Op("trunc"); }},
      {"atan2 arctan2", kFloat, [](Call&, Tensor a, Tensor b) { return Binary("atan2", a, b); }},
      {"atan arctan", kFloat, [](Call&, Tensor x) { return Binary("atan2", x, 1); }},
      {"asin arcsin", kFloat, Asin},
      {"acos arccos", kFloat, Acos},
      {"sinh", kFloat, Sinh},
      {"cosh", kFloat, Cosh},
      {"asinh arcsinh", kFloat, Asinh},
      {"acosh arccosh", kFloat, Acosh},
      {"atanh arctanh", kFloat,
       [](Call&, Tensor x) { return (x.Op("log1p") - (-x).Op("log1p")) * 0.5; }},
      {"deg2rad", kFloat, [](Call&, Tensor x) { return x * (pi / 180); }},
      {"rad2deg", kFloat, [](Call&, Tensor x) { return x * (180 / pi); }},
      {"xlogy special_xlogy", kFloat, [](Call&, Tensor a, Tensor b) { return XLogY(a, b); }},
      {"logaddexp", kFloat, [](Call&, Tensor a, Tensor b) { return LogAddExp(a, b); }},
      {"logaddexp2", kFloat, LogAddExp2},
      {"hypot", kFloat, [](Call&, Tensor a, Tensor b) { return Hypotenuse(a, b); }},
      {"angle", kFloat,
       [](Call&, Tensor x) { return Where(IsNan(x), x, Where(x < 0, x.Real(pi), 0)); }},
      {"logit special_logit", kFloat, Logit},
      {"nan_to_num", kCommon, NanToNum},
  };
}

}  // namespace geartrain::pt2
