// Eigen and the standard library do most of the work. What is written here gives poles and the
// edges of domains PyTorch's values, and covers the ranges where those libraries fail.
#include "geartrain/kit/special.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "unsupported/Eigen/SpecialFunctions"

namespace geartrain {
namespace {

namespace eigen = Eigen::numext;
using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;
using std::numbers::sqrt3;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double Digamma(double x) { return x == 0 ? std::copysign(kInfinity, -x) : eigen::digamma(x); }

double Erfcx(double x) {
  // Soon after this the two factors overflow and vanish, and the asymptotic series is exact.
  if (x < 25) return std::exp(x * x) * std::erfc(x);
  double series = 1;
  for (int odd = 15; odd > 0; odd -= 2) series = 1 - series * odd / (2 * x * x);
  return series * inv_sqrtpi / x;
}

double Erfinv(double y) {
  const double size = std::abs(y);
  double x = -eigen::ndtri((1 - size) / 2) / sqrt2;
  // A Newton step recovers the digits that 1 - size lost.
  if (size < 0.5) x -= (std::erf(x) - size) * std::exp(x * x) / (2 * inv_sqrtpi);
  return std::copysign(x, y);
}

double AiryAi(double x) {
  constexpr double kAtZero = 0.3550280538878172;
  constexpr double kSlopeAtZero = -0.2588194037928068;
  constexpr double kVanishes = 103.892;
  constexpr double kOrder = 1.0 / 3;
  if (std::abs(x) < 1e-6) return kAtZero + kSlopeAtZero * x;
  if (std::isfinite(x) && x > kVanishes) return 0;
  const double root = std::sqrt(std::abs(x));
  const double z = 2 * std::abs(x) * root / 3;
  if (!std::isfinite(z)) return kNan;
  if (x > 0) return root / (pi * sqrt3) * std::cyl_bessel_k(kOrder, z);
  return root / 2 * (std::cyl_bessel_j(kOrder, z) - std::cyl_neumann(kOrder, z) / sqrt3);
}

// For the Bessel functions of the second kind, which have a pole at 0 and no real value below.
template <double (*kFunction)(const double&), int kSignOfPole>
double AboveZero(double x) {
  if (x == 0) return kSignOfPole * kInfinity;
  return x > 0 ? kFunction(x) : kNan;
}

// The polygamma functions ask for small whole x, which need no logarithms: a few terms, and then
// the Euler-Maclaurin series.
double ZetaOfWhole(int x, double q) {
  // B(2k) / (2k)!
  constexpr double kBernoulli[] = {1 / 12.0,          -1 / 720.0,
                                   1 / 30240.0,       -1 / 1209600.0,
                                   1 / 47900160.0,    -691 / 1307674368000.0,
                                   1 / 74724249600.0, -3617 / 10670622842880000.0};
  const auto power = [x](double base) {
    double product = base;
    for (int i = 1; i < x; ++i) product *= base;
    return product;
  };
  double sum = 0;
  const int terms = 7 + 2 * x;
  for (int k = 0; k < terms; ++k) sum += power(1 / (q + k));
  const double inverse = 1 / (q + terms);
  double series = 0;
  for (int k = std::ssize(kBernoulli) - 1; k >= 0; --k)
    series = kBernoulli[k] + series * ((x + 2 * k + 1) * (x + 2 * k + 2) * inverse * inverse);
  return sum + power(inverse) * ((q + terms) / (x - 1) + 0.5 + series * x * inverse);
}

double Zeta(double x, double q) {
  if (x >= 2 && x <= 6 && x == static_cast<int>(x) && q > 0 && q < 1e15)
    return ZetaOfWhole(static_cast<int>(x), q);
  if (x == kInfinity && q > 1) return kNan;
  if (q > 0 || std::isnan(q) || x <= 1) return eigen::zeta(x, q);
  if (q == std::floor(q)) return kInfinity;
  if (x != std::floor(x)) return kNan;
  // Eigen would add the terms below zero one by one, however many they are.
  const double below_zero = eigen::zeta(x, std::ceil(q) - q) - eigen::zeta(x, 1 - q);
  return std::pow(-1, x) * below_zero + eigen::zeta(x, q - std::floor(q));
}

// Two terms of Temme's uniform expansion in 1 / a; see section 8.12 of NIST's DLMF.
double IncompleteGammaOfLarge(double a, double x, bool upper) {
  const double excess = (x - a) / a;
  const double eta = std::copysign(std::sqrt(2 * (excess - std::log1p(excess))), excess);
  const double t = std::clamp(eta, -1.0, 1.0);  // Further out, the weight is 0.
  const double c0 = -1.0 / 3 + t * (1.0 / 12 + t * (-2.0 / 135 + t * (1.0 / 864 + t / 2835)));
  const double c1 = -1.0 / 540 + t * (-1.0 / 288 + t / 378);
  const double weight = std::exp(-a * eta * eta / 2) / std::sqrt(2 * pi * a);
  const double sign = upper ? 1 : -1;
  return std::erfc(sign * eta * std::sqrt(a / 2)) / 2 + sign * weight * (c0 + c1 / a);
}

template <bool kUpper>
double IncompleteGamma(double a, double x) {
  // Not far beyond this, Eigen gives up before its series has converged.
  constexpr double kLarge = 2e4;
  const auto from_lower = [](double lower) { return kUpper ? 1 - lower : lower; };
  if (a < 0 || x < 0) return kNan;
  if (a == 0) return from_lower(x > 0 ? 1 : kNan);
  if (x == 0) return from_lower(0);
  if (std::isinf(a)) return from_lower(std::isinf(x) ? kNan : 0);
  if (std::isinf(x)) return from_lower(1);
  if (a > kLarge) return IncompleteGammaOfLarge(a, x, kUpper);
  return kUpper ? eigen::igammac(a, x) : eigen::igamma(a, x);
}

// Floats of one sign are in the order of their bits.
template <typename Float, typename Bits>
double NextAfter(double from, double to) {
  if (std::isnan(from) || std::isnan(to)) return kNan;
  if (from == to) return to;
  if (from == 0) from = std::copysign(0, to);
  const bool grows = (to > from) != std::signbit(from);
  const Bits bits = eigen::bit_cast<Bits>(static_cast<Float>(from));
  return static_cast<double>(
      eigen::bit_cast<Float>(static_cast<Bits>(grows ? bits + 1 : bits - 1)));
}

SpecialFunction NextAfterIn(gt_dtype dtype) {
  if (dtype == GT_F16) return {.binary = NextAfter<Eigen::half, uint16_t>};
  if (dtype == GT_BF16) return {.binary = NextAfter<Eigen::bfloat16, uint16_t>};
  return {.binary = dtype == GT_F32 ? NextAfter<float, uint32_t> : NextAfter<double, uint64_t>};
}

// The member of a family that starts with 1 and `first`, and goes on as next(k, p[k], p[k - 1]).
template <typename Next>
double Polynomial(double degree, double first, Next next) {
  constexpr double kMaxDegree = 1e6;
  // PyTorch truncates the degree to int64, which makes NaN and overflow negative.
  if (std::isnan(degree) || degree <= -1 || degree >= 0x1p63) return 0;
  if (degree < 1) return 1;
  if (degree > kMaxDegree) throw std::domain_error("a polynomial's degree is above 1,000,000");
  double previous = 1;
  double current = first;
  for (int k = 1; k + 1 <= degree; ++k) {
    previous = std::exchange(current, next(k, current, previous));
  }
  return current;
}

// The four kinds differ in their member of degree 1 only.
template <int kSlope, int kOffset>
double Chebyshev(double x, double degree) {
  return Polynomial(degree, kSlope * x + kOffset,
                    [x](double, double p, double before) { return 2 * x * p - before; });
}

template <int kScale>
double Hermite(double x, double degree) {
  return Polynomial(degree, kScale * x, [x](double k, double p, double before) {
    return kScale * (x * p - k * before);
  });
}

double Laguerre(double x, double degree) {
  return Polynomial(degree, 1 - x, [x](double k, double p, double before) {
    return ((2 * k + 1 - x) * p - k * before) / (k + 1);
  });
}

double Legendre(double x, double degree) {
  return Polynomial(degree, x, [x](double k, double p, double before) {
    return ((2 * k + 1) * x * p - k * before) / (k + 1);
  });
}

constexpr std::pair<std::string_view, SpecialFunction> kFunctions[] = {
    {"lgamma", {[](double x) { return eigen::lgamma(x); }}},
    {"digamma", {Digamma}},
    {"erf", {[](double x) { return std::erf(x); }}},
    {"erfc", {[](double x) { return std::erfc(x); }}},
    {"erfcx", {Erfcx}},
    {"erfinv", {Erfinv}},
    {"ndtri", {[](double x) { return eigen::ndtri(x); }}},
    {"airy_ai", {AiryAi}},
    {"i0", {[](double x) { return eigen::bessel_i0(x); }}},
    {"i0e", {[](double x) { return eigen::bessel_i0e(x); }}},
    {"i1", {[](double x) { return eigen::bessel_i1(x); }}},
    {"i1e", {[](double x) { return eigen::bessel_i1e(x); }}},
    {"j0", {[](double x) { return eigen::bessel_j0(x); }}},
    {"j1", {[](double x) { return eigen::bessel_j1(x); }}},
    {"y0", {AboveZero<eigen::bessel_y0<double>, -1>}},
    {"y1", {AboveZero<eigen::bessel_y1<double>, -1>}},
    {"k0", {AboveZero<eigen::bessel_k0<double>, 1>}},
    {"k0e", {AboveZero<eigen::bessel_k0e<double>, 1>}},
    {"k1", {AboveZero<eigen::bessel_k1<double>, 1>}},
    {"k1e", {AboveZero<eigen::bessel_k1e<double>, 1>}},
    {"signbit", {[](double x) { return std::signbit(x) ? 1.0 : 0.0; }}},
    {"zeta", {.binary = Zeta}},
    {"igamma", {.binary = IncompleteGamma<false>}},
    {"igammac", {.binary = IncompleteGamma<true>}},
    {"chebyshev_t", {.binary = Chebyshev<1, 0>}},
    {"chebyshev_u", {.binary = Chebyshev<2, 0>}},
    {"chebyshev_v", {.binary = Chebyshev<2, -1>}},
    {"chebyshev_w", {.binary = Chebyshev<2, 1>}},
    {"hermite_h", {.binary = Hermite<2>}},
    {"hermite_he", {.binary = Hermite<1>}},
    {"laguerre_l", {.binary = Laguerre}},
    {"legendre_p", {.binary = Legendre}},
};

}  // namespace

SpecialFunction FindSpecial(std::string_view kind, gt_dtype dtype) {
  if (kind == "nextafter") return NextAfterIn(dtype);
  for (const auto& [name, function] : kFunctions) {
    if (name == kind) return function;
  }
  return {};
}

}  // namespace geartrain
