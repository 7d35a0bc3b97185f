// The error bounds that math-inl.h states, against the C library in double precision.
#include "backends/cpu/kernels/kernels.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <vector>

#include "gtest/gtest.h"

namespace geartrain::cpu {
namespace {

using Function = std::function<double(double)>;

class MathTest : public ::testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (!IsAvailable(GetParam())) GTEST_SKIP() << "this processor lacks the instruction set";
  }

  static std::vector<float> Apply(const char* op, std::vector<float> values) {
    const Tile tile = {values.data(), 0, 1};
    ElementwiseKernelsFor(GetParam()).find(op)(&tile, tile, 1, std::ssize(values));
    return values;
  }

  // The largest of |got - exact| / |scale|, for magnitudes from 1e-20 to `limit` of both signs.
  static double WorstError(const char* op, double limit, const Function& exact,
                           const Function& scale) {
    std::vector<float> points;
    for (double size = 1e-20; size < limit; size *= size < 1e-2 ? 1.01 : 1.00002) {
      points.insert(points.end(), {static_cast<float>(size), static_cast<float>(-size)});
    }
    const std::vector<float> results = Apply(op, points);
    double worst = 0;
    for (size_t i = 0; i < points.size(); ++i) {
      const double error = std::abs((results[i] - exact(points[i])) / scale(points[i]));
      if (std::isnan(error)) return error;
      worst = std::max(worst, error);
    }
    return worst;
  }
  static double WorstRelativeError(const char* op, double limit, const Function& exact) {
    return WorstError(op, limit, exact, exact);
  }
};

TEST_P(MathTest, Exp) {
  EXPECT_LT(WorstRelativeError("exp", 87, [](double x) { return std::exp(x); }), 2e-7);
  const std::vector<float> edges = Apply("exp", {0, 88.7f, 88.8f, -100, -105});
  EXPECT_EQ(edges[0], 1);
  EXPECT_FLOAT_EQ(edges[1], std::exp(88.7f));
  EXPECT_EQ(edges[2], INFINITY);
  EXPECT_FLOAT_EQ(edges[3], std::exp(-100.0f));
  EXPECT_EQ(edges[4], 0);
}

TEST_P(MathTest, Tanh) {
  EXPECT_LT(WorstRelativeError("tanh", 100, [](double x) { return std::tanh(x); }), 4e-7);
}

TEST_P(MathTest, Erf) {
  EXPECT_LT(WorstRelativeError("erf", 100, [](double x) { return std::erf(x); }), 5e-7);
}

TEST_P(MathTest, Sigmoid) {
  EXPECT_LT(WorstRelativeError("sigmoid", 87, [](double x) { return 1 / (1 + std::exp(-x)); }),
            4e-7);
  const std::vector<float> edges = Apply("sigmoid", {0, -88.6f, -90, -INFINITY, INFINITY, NAN});
  EXPECT_EQ(edges[0], 0.5f);
  EXPECT_FLOAT_EQ(edges[1], std::exp(-88.6f));
  EXPECT_EQ(edges[2], 0);
  EXPECT_EQ(edges[3], 0);
  EXPECT_EQ(edges[4], 1);
  EXPECT_TRUE(std::isnan(edges[5]));
}

TEST_P(MathTest, Gelu) {
  const auto exact = [](double x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2); };
  const auto approximate = [](double x) {
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  };
  EXPECT_LT(WorstError("gelu", 100, exact, std::identity()), 3e-7);
  EXPECT_LT(WorstError("gelu_tanh", 100, approximate, std::identity()), 3e-7);
}

TEST_P(MathTest, ALongSumDoesNotDrift) {
  const std::vector<float> tenths(1 << 22, 0.1f);
  const double sum = RowKernelsFor(GetParam()).sum(tenths.data(), std::ssize(tenths));
  EXPECT_NEAR(sum / (1 << 22), 0.1, 1e-7);
}

INSTANTIATE_TEST_SUITE_P(EachIsa, MathTest,
                         ::testing::Values(Isa::kBaseline, Isa::kAvx2, Isa::kAvx512));

}  // namespace
}  // namespace geartrain::cpu
