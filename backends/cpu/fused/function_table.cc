#include "backends/cpu/fused/function_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <mutex>
#include <numbers>
#include <utility>

namespace geartrain::cpu {
namespace {

// A piece is the numbers that share a sign, an exponent and the leading bits of their mantissa.
constexpr int kLeadingBits = 6;
constexpr int kTrailingBits = 52 - kLeadingBits;
constexpr uint64_t kFirstPiece = std::bit_cast<uint64_t>(0x1p-12) >> kTrailingBits;
constexpr uint64_t kPieces = (std::bit_cast<uint64_t>(0x1p5) >> kTrailingBits) - kFirstPiece;
constexpr int kShortTerms = 5;
constexpr int kLongTerms = 10;

// From -1 at the end of its piece that is nearer to zero, to 1 at the other.
double PlaceInPiece(uint64_t bits) {
  return std::bit_cast<double>((bits << (12 + kLeadingBits) >> 12) | std::bit_cast<uint64_t>(2.0)) -
         3;
}

template <int kTerms>
double Polynomial(const double* coefficients, double t) {
  double sum = coefficients[kTerms - 1];
#pragma GCC unroll 16
  for (int i = kTerms - 2; i >= 0; --i) sum = sum * t + coefficients[i];
  return sum;
}

// The polynomial through the points, by Newton's divided differences.
template <size_t kTerms>
void Interpolate(const std::array<double, kTerms>& t, std::array<long double, kTerms> y,
                 double* coefficients) {
  for (size_t order = 1; order < kTerms; ++order) {
    for (size_t i = kTerms - 1; i >= order; --i) y[i] = (y[i] - y[i - 1]) / (t[i] - t[i - order]);
  }
  for (size_t order = kTerms - 1; order-- > 0;) {
    for (size_t i = order; i + 1 < kTerms; ++i) y[i] -= t[order] * y[i + 1];
  }
  std::ranges::copy(y, coefficients);
}

}  // namespace

const FunctionTable& FunctionTable::Of(Function function, bool for_float64) {
  static std::mutex mutex;
  static auto* const tables = new std::map<std::pair<Function, bool>, FunctionTable>;
  const std::scoped_lock lock(mutex);
  return tables->try_emplace({function, for_float64}, function, for_float64).first->second;
}

FunctionTable::FunctionTable(Function function, bool for_float64)
    : function_(function), for_float64_(for_float64) {
  for_float64 ? Fit<kLongTerms>(2e-15) : Fit<kShortTerms>(4e-9);
}

// The polynomial meets the function at Chebyshev's nodes, and is checked where it then errs most:
// between them, and at both ends.
template <int kTerms>
void FunctionTable::Fit(double tolerance) {
  constexpr int kPoints = 2 * kTerms + 1;
  std::array<double, kPoints> places;
  // On a grid, so that the numbers at these places are exact.
  for (int i = 0; i < kPoints; ++i)
    places[i] = std::round(-std::cos(std::numbers::pi * i / (kPoints - 1)) * 0x1p20) * 0x1p-20;
  coefficients_.resize(2 * kPieces * kTerms);
  for (uint64_t piece = 0; piece < 2 * kPieces; ++piece) {
    const auto start = [](uint64_t i) {
      return std::bit_cast<double>((kFirstPiece + i) << kTrailingBits);
    };
    const double low = start(piece / 2);
    const double half_width = (start(piece / 2 + 1) - low) / 2;
    std::array<double, kPoints> values;
    for (int i = 0; i < kPoints; ++i)
      values[i] = function_((piece % 2 == 0 ? 1 : -1) * (low + (places[i] + 1) * half_width));
    std::array<double, kTerms> nodes;
    std::array<long double, kTerms> at_nodes;
    for (int i = 0; i < kTerms; ++i) {
      nodes[i] = places[2 * i + 1];
      at_nodes[i] = values[2 * i + 1];
    }
    double* coefficients = &coefficients_[piece * kTerms];
    // Arithmetic on NaN is very slow in long double.
    bool holds = std::ranges::all_of(values, [](double y) { return std::isnormal(y); });
    if (holds) Interpolate(nodes, at_nodes, coefficients);
    // Where a function has flattened out, as erf does at 1, a polynomial could pass its limit.
    const double direction = std::copysign(1, values.back() - values.front());
    for (int i = 0; i < kPoints && holds; ++i) {
      const double error = Polynomial<kTerms>(coefficients, places[i]) - values[i];
      holds = std::abs(error) <= tolerance * std::abs(values[i]) &&
              std::signbit(values[i]) == std::signbit(values[0]) &&
              (i == 0 || (values[i] - values[i - 1]) * direction > 0);
    }
    if (!holds) std::fill_n(coefficients, kTerms, NAN);
  }
}

template <int kTerms>
void FunctionTable::Evaluate(const double* x, int64_t count, double* y) const {
  const double* coefficients = coefficients_.data();
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<uint64_t>(x[i]);
    const uint64_t piece = (bits << 1 >> (kTrailingBits + 1)) - kFirstPiece;
    const double value =
        piece < kPieces ? Polynomial<kTerms>(coefficients + (2 * piece + (bits >> 63)) * kTerms,
                                             PlaceInPiece(bits))
                        : NAN;
    y[i] = std::isnan(value) ? function_(x[i]) : value;
  }
}

void FunctionTable::Apply(const double* x, int64_t count, double* y) const {
  for_float64_ ? Evaluate<kLongTerms>(x, count, y) : Evaluate<kShortTerms>(x, count, y);
}

}  // namespace geartrain::cpu
