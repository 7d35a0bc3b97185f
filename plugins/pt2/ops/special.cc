// The special functions of torch.special.
#include <cmath>
#include <numbers>
#include <string>
#include <string_view>

#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

using enum Promotion;
using std::numbers::pi;
constexpr double kRootOfHalf = 1 / std::numbers::sqrt2;

Tensor Special(std::string_view kind, const Tensors& operands) {
  return operands.at(0).emitter().Op("special", operands, {{"kind", std::string(kind)}});
}

// For operators whose names end in their kind.
std::string_view LastWord(const Call& call) { return call.op().substr(call.op().rfind('_') + 1); }

Tensor OfOne(Call& call, Tensor x) { return Special(LastWord(call), {x}); }

Tensor OfTwo(Call& call, Tensor a, Tensor b) { return Special(LastWord(call), {a, b}); }

Tensor ScaledBessel(Call& call, Tensor x) {
  return Special(std::string(LastWord(call)) + "e", {x});
}

// For operators that PyTorch itself composes of others, each of which rounds half precision.
Tensor InputAsFloat(Call& call) {
  const Tensor x = call.Input();
  return IsFloat(x.dtype()) ? x : x.To(GT_F32);
}

Tensor Ndtr(Call& call) {
  const Tensor x = InputAsFloat(call);
  return ((x.Widen() * kRootOfHalf).To(x.dtype()).Op("erf") + 1) * 0.5;
}

Tensor LogNdtr(Call&, Tensor x) {
  const Tensor t = x * kRootOfHalf;
  const Tensor low = Where(x < -1, t, 0);
  return Where(x < -1, Log(Special("erfcx", {-low}) * 0.5) - low * low,
               (Special("erfc", {t}) * -0.5).Op("log1p"));
}

Tensor MultivariateLogGamma(Call& call) {
  const Tensor x = InputAsFloat(call);
  const int64_t dimension = call.Int("p");
  RefuseUnless(dimension >= 1, "p is not positive");
  const Tensor halves = call.emitter().Iota(dimension).To(x.dtype()) * 0.5;
  const Tensor terms = Special("lgamma", {x.Unsqueeze(x.rank()) - halves});
  const Tensor sum = terms.Reduce("sum", {x.rank()}).Squeeze({x.rank()});
  const auto p = static_cast<double>(dimension);
  return sum + p * (p - 1) * std::log(pi) / 4;
}

Tensor Polygamma(Call& call) {
  // The in-place form has its arguments the other way round.
  const Promoted promoted = Promote(call, {"self"}, kFloat);
  const Tensor x = promoted.operands[0].To(GT_F64);
  const int64_t order = call.Int("n");
  RefuseUnless(order >= 0, "the order is negative");
  if (order == 0) return promoted.Round(Special("digamma", {x}));
  const double next = static_cast<double>(order) + 1;
  const double factor = (order % 2 == 1 ? 1 : -1) * std::tgamma(next);
  return promoted.Round(factor * Special("zeta", {x.Real(next), x}));
}

Tensor Entropy(Call&, Tensor x) { return Where(x < 0, -INFINITY, Where(Eq(x, 0), 0, -x * Log(x))); }

Tensor SineOverAngle(Tensor x) { return Where(Eq(x, 0), 1, x.Op("sin") / x); }

Tensor XLog1pY(Call&, Tensor x, Tensor y) { return TimesLogarithm(x, y, y.Op("log1p")); }

Tensor Chebyshev(Call& call, Tensor x, Tensor degree) {
  const std::string kind = "chebyshev_" + std::string(LastWord(call));
  return Special(kind, {call.op().starts_with("special_shifted") ? x + x - 1 : x, degree});
}

Tensor Hermite(Call& call, Tensor x, Tensor degree) {
  // PyTorch gives NaN above these degrees. Those that overflow int64 count as negative.
  const double limit = x.dtype() == GT_F64 ? 512 : 128;
  const Tensor too_high = (degree >= limit + 1) & (degree < 0x1p63);
  const std::string kind = "hermite_" + std::string(LastWord(call));
  return Where(too_high, NAN, Special(kind, {x, Where(too_high, 0, degree)}));
}

Tensor KaiserWindow(Call& call) {
  call.IgnorePlacement();
  Emitter& emitter = call.emitter();
  const Dim length = call.Size(0);
  const Tensor beta = emitter.Real(GT_F64, call.Float("beta", 12));
  const Tensor middle = beta.Size(call.Flag("periodic", true) ? length : length - 1) * 0.5;
  const Tensor offset = (emitter.Iota(length).To(GT_F64) - middle) / middle;
  const Tensor window = Special("i0", {beta * Sqrt(1 - offset * offset)}) / Special("i0", {beta});
  return Where(Eq(beta.Size(length), 1), 1, window)
      .To(call.Dtype("dtype", call.ResultType().dtype));
}

}  // namespace

Rows SpecialOps() {
  return {
      {"lgamma digamma erfc erfinv i0 special_digamma special_erfc special_erfcx special_erfinv "
       "special_ndtri special_i0 special_i0e special_i1 special_i1e special_bessel_j0 "
       "special_bessel_j1 special_bessel_y0 special_bessel_y1 special_modified_bessel_i0 "
       "special_modified_bessel_i1 special_modified_bessel_k0 special_modified_bessel_k1",
       kFloat, OfOne},
      {"special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1", kFloat, ScaledBessel},
      {"special_gammaln", kFloat, [](Call&, Tensor x) { return Special("lgamma", {x}); }},
      {"special_psi", kFloat, [](Call&, Tensor x) { return Special("digamma", {x}); }},
      {"special_airy_ai", kFloat, [](Call&, Tensor x) { return Special("airy_ai", {x}); }},
      {"igamma igammac special_zeta", kFloat, OfTwo},
      {"special_gammainc", kFloat,
       [](Call&, Tensor a, Tensor x) { return Special("igamma", {a, x}); }},
      {"special_gammaincc", kFloat,
       [](Call&, Tensor a, Tensor x) { return Special("igammac", {a, x}); }},
      {"nextafter", kCommon, OfTwo},
      {"polygamma special_polygamma", Polygamma},
      {"mvlgamma special_multigammaln", MultivariateLogGamma},
      {"special_ndtr", Ndtr},
      {"special_log_ndtr", kFloat, LogNdtr},
      {"special_entr", kFloat, Entropy},
      {"special_xlog1py", kFloat, XLog1pY},
      {"sinc special_sinc", kFloat, [](Call&, Tensor x) { return SineOverAngle(x * pi); }},
      {"special_spherical_bessel_j0", kFloat,
       [](Call&, Tensor x) { return Where(IsInfinite(x), 0, SineOverAngle(x)); }},
      {"special_chebyshev_polynomial_t special_chebyshev_polynomial_u "
       "special_chebyshev_polynomial_v special_chebyshev_polynomial_w "
       "special_shifted_chebyshev_polynomial_t special_shifted_chebyshev_polynomial_u "
       "special_shifted_chebyshev_polynomial_v special_shifted_chebyshev_polynomial_w",
       kFloat, Chebyshev},
      {"special_hermite_polynomial_h special_hermite_polynomial_he", kFloat, Hermite},
      {"special_laguerre_polynomial_l", kFloat,
       [](Call&, Tensor x, Tensor n) { return Special("laguerre_l", {x, n}); }},
      {"special_legendre_polynomial_p", kFloat,
       [](Call&, Tensor x, Tensor n) { return Special("legendre_p", {x, n}); }},
      {"kaiser_window", KaiserWindow},
  };
}

}  // namespace geartrain::pt2
