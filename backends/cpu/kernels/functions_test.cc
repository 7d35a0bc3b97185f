// The errors of the typed functions, against the C library in extended precision.
#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "backends/cpu/kernels/typed.h"
#include "gtest/gtest.h"

namespace geartrain::cpu {
namespace {

using Exact = long double (*)(long double, long double);

template <typename T>
std::vector<T> Apply(Isa isa, const char* op, std::vector<T> a, std::vector<T> b = {}) {
  const Tile tiles[] = {{a.data(), 0, 1}, {b.data(), 0, 1}};
  FindFunction(isa, op, sizeof(T) == 4 ? GT_F32 : GT_F64)(tiles, tiles[0], 1, std::ssize(a));
  return a;
}

// Of both signs, with magnitudes from 2^-`reach` to 2^`reach`.
template <typename T>
std::vector<T> Spread(double reach, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> exponent(-reach, reach);
  std::vector<T> numbers(20001);
  for (T& x : numbers) x = static_cast<T>(std::exp2(exponent(random)) * (random() % 2 ? 1 : -1));
  return numbers;
}

template <typename T>
void ExpectWithin(double last_places, Isa isa, const char* op, Exact exact) {
  using Limits = std::numeric_limits<T>;
  for (const double reach : {4.0, 18.0, Limits::max_exponent + 10.0}) {
    const std::vector<T> a = Spread<T>(reach, 1);
    const std::vector<T> b = Spread<T>(4, 2);
    const std::vector<T> got = Apply(isa, op, a, b);
    for (size_t i = 0; i < a.size(); ++i) {
      const auto want = static_cast<T>(exact(a[i], b[i]));
      const double allowed =
          last_places * Limits::epsilon() * std::max(std::abs(want), Limits::min());
      ASSERT_TRUE(std::isnan(want) ? std::isnan(got[i])
                                   : got[i] == want || std::abs(got[i] - want) <= allowed)
          << op << "(" << a[i] << ", " << b[i] << ") is " << want << ", not " << got[i];
    }
  }
}

template <typename T>
void ExpectAccurate(Isa isa) {
  using L = long double;
  ExpectWithin<T>(2.5, isa, "log", [](L x, L) { return std::log(x); });
  ExpectWithin<T>(3, isa, "log1p", [](L x, L) { return std::log1p(x); });
  ExpectWithin<T>(3, isa, "log2", [](L x, L) { return std::log2(x); });
  ExpectWithin<T>(3, isa, "log10", [](L x, L) { return std::log10(x); });
  ExpectWithin<T>(4, isa, "expm1", [](L x, L) { return std::expm1(x); });
  ExpectWithin<T>(4, isa, "sin", [](L x, L) { return std::sin(x); });
  ExpectWithin<T>(4, isa, "cos", [](L x, L) { return std::cos(x); });
  ExpectWithin<T>(8, isa, "tan", [](L x, L) { return std::tan(x); });
  ExpectWithin<T>(4, isa, "atan2", [](L y, L x) { return std::atan2(y, x); });
  ExpectWithin<T>(1, isa, "pow", [](L a, L b) { return std::pow(a, b); });
  ExpectWithin<T>(0, isa, "rem", [](L a, L b) { return std::fmod(a, b); });
  ExpectWithin<T>(0, isa, "round", [](L x, L) { return std::nearbyint(x); });
  ExpectWithin<T>(2, isa, "rsqrt", [](L x, L) { return 1 / std::sqrt(x); });
  if constexpr (sizeof(T) == 8) {
    ExpectWithin<T>(2, isa, "exp", [](L x, L) { return std::exp(x); });
    ExpectWithin<T>(4, isa, "tanh", [](L x, L) { return std::tanh(x); });
    ExpectWithin<T>(4, isa, "sigmoid",
                    [](L x, L) { return 1 / (1 + L{std::exp(static_cast<T>(-x))}); });
  }
}

template <typename T>
void ExpectExactPowers(Isa isa) {
  for (const int base : {2, 10}) {
    std::vector<T> exponents;
    std::vector<T> powers;
    for (int exponent = -30; exponent <= 30; ++exponent) {
      exponents.push_back(static_cast<T>(exponent));
      powers.push_back(static_cast<T>(std::pow(static_cast<long double>(base), exponent)));
    }
    // Most powers of ten have no exact value.
    if (base == 2) {
      EXPECT_EQ(Apply(isa, "pow", std::vector<T>(exponents.size(), base), exponents), powers);
    }
    EXPECT_EQ(Apply(isa, base == 2 ? "log2" : "log10", powers), exponents);
  }
  EXPECT_EQ(Apply<T>(isa, "pow", {2, -3, 10, 0}, {10, 3, 5, 2}),
            (std::vector<T>{1024, -27, 1e5, 0}));
}

class FunctionTest : public ::testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (!IsAvailable(GetParam())) GTEST_SKIP() << "this processor lacks the instruction set";
  }
};

TEST_P(FunctionTest, Float32) { ExpectAccurate<float>(GetParam()); }
TEST_P(FunctionTest, Float64) { ExpectAccurate<double>(GetParam()); }

TEST_P(FunctionTest, PowersOfTheBaseAreExact) {
  ExpectExactPowers<float>(GetParam());
  ExpectExactPowers<double>(GetParam());
}

TEST_P(FunctionTest, ZeroKeepsItsSign) {
  for (const char* op : {"sin", "tan", "expm1", "log1p", "sqrt", "round", "ceil"}) {
    EXPECT_TRUE(std::signbit(Apply<float>(GetParam(), op, {-0.0f})[0])) << op;
    EXPECT_TRUE(std::signbit(Apply<double>(GetParam(), op, {-0.0})[0])) << op;
  }
}

TEST_P(FunctionTest, EdgesOfLogarithms) {
  EXPECT_EQ(Apply<float>(GetParam(), "log", {0, -0.0f, 1, INFINITY}),
            (std::vector<float>{-INFINITY, -INFINITY, 0, INFINITY}));
  EXPECT_EQ(Apply<float>(GetParam(), "log1p", {-1, 0, 1e-40f, INFINITY}),
            (std::vector<float>{-INFINITY, 0, 1e-40f, INFINITY}));
}

INSTANTIATE_TEST_SUITE_P(EachIsa, FunctionTest,
                         ::testing::Values(Isa::kBaseline, Isa::kAvx2, Isa::kAvx512));

}  // namespace
}  // namespace geartrain::cpu
