#include "backends/cpu/fused/function_table.h"

#include <cmath>
#include <random>
#include <vector>

#include "geartrain/kit/special.h"
#include "gtest/gtest.h"

namespace geartrain::cpu {
namespace {

// Of every size and both signs, with the poles, roots and limits among them.
std::vector<double> Arguments() {
  std::vector<double> x = {0, -0.0, 1, -1, 2, -2, 32, 1e-300, 1e300, INFINITY, -INFINITY, NAN};
  std::mt19937 random(1);
  std::uniform_real_distribution<double> exponent(-14, 6);
  for (int i = 0; i < 20000; ++i) x.push_back((i % 2 == 0 ? 1 : -1) * std::exp2(exponent(random)));
  return x;
}

TEST(FunctionTableTest, StaysCloseToEachSpecialFunction) {
  const std::vector<double> x = Arguments();
  std::vector<double> y(x.size());
  for (const char* kind : {"erf", "erfc", "erfcx", "erfinv", "ndtri", "lgamma", "digamma", "i0",
                           "i1e", "j0", "j1", "y0", "y1", "k0", "k1e", "airy_ai"}) {
    const FunctionTable::Function exact = FindSpecial(kind, GT_F64).unary;
    for (const bool for_float64 : {false, true}) {
      FunctionTable::Of(exact, for_float64).Apply(x.data(), std::ssize(x), y.data());
      for (size_t i = 0; i < x.size(); ++i) {
        const double want = exact(x[i]);
        if (y[i] == want || (std::isnan(y[i]) && std::isnan(want))) continue;
        // The functions themselves are only as good as if their argument were two bits off.
        const double noise = std::abs(exact(x[i] * (1 - 0x1p-51)) - want);
        ASSERT_LE(std::abs(y[i] - want), (for_float64 ? 1e-14 : 5e-9) * std::abs(want) + noise)
            << kind << " " << x[i];
      }
    }
  }
}

int calls = 0;

TEST(FunctionTableTest, CallsTheFunctionOnlyWhereItsPolynomialsFail) {
  const auto kinked = [](double x) {
    ++calls;
    return x + std::abs(x - 1.2345) / 2;
  };
  const FunctionTable table(kinked, /*for_float64=*/true);
  const double x[] = {0.5, 1.2345, 3};
  double y[3];
  calls = 0;
  table.Apply(x, 3, y);
  EXPECT_EQ(calls, 1);
  for (int i = 0; i < 3; ++i) EXPECT_DOUBLE_EQ(y[i], kinked(x[i]));
}

TEST(FunctionTableTest, ErfNeverPassesOne) {
  const FunctionTable& table = FunctionTable::Of(FindSpecial("erf", GT_F64).unary, true);
  for (int i = 0; i < 40000; ++i) {
    const double x = 3 + i * 1e-4;
    double y = 0;
    table.Apply(&x, 1, &y);
    ASSERT_LE(y, 1) << x;
  }
}

}  // namespace
}  // namespace geartrain::cpu
