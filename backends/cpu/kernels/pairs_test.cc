// The bfloat16 kernels against sums in double precision.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "gtest/gtest.h"

namespace geartrain::cpu {
namespace {

// In place of a number of upcoming bytes, for a block that streams.
constexpr int64_t kJustAhead = -1;

using Halves = std::vector<uint16_t>;

constexpr uint16_t kHalfNan = 0x7FC0;

float Widened(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
uint16_t Truncated(float x) { return std::bit_cast<uint32_t>(x) >> 16; }

class Bfloat16Test : public ::testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (!IsAvailable(GetParam())) GTEST_SKIP() << "this processor lacks the instruction set";
  }
};

class PairsTest : public Bfloat16Test {
 protected:
  void SetUp() override {
    Bfloat16Test::SetUp();
    if (IsSkipped()) return;
    if (PairKernelFor(GetParam()) == nullptr) GTEST_SKIP() << "this level multiplies no bfloat16";
    gemm_ = GemmKernelsFor(GetParam());
  }

  int64_t WidthOf(int64_t cols) const {
    return (cols + gemm_.lanes - 1) / gemm_.lanes * gemm_.lanes;
  }
  uint16_t Draw() { return Truncated(std::uniform_real_distribution<float>(-2, 2)(random_)); }

  // Of one row and one column.
  float Dot(Halves a, Halves b) const {
    std::vector<uint32_t> panel(b.size() * WidthOf(1));
    gemm_.pack_pairs({b.data(), 1, 1}, std::ssize(b), 1, panel.data());
    const int64_t start = 0;
    float sum = 0;
    PairKernelFor(GetParam())({.rows = 1,
                               .cols = 1,
                               .a = a.data(),
                               .row_offsets = &start,
                               .run_offsets = &start,
                               .run_length = std::ssize(a),
                               .b = panel.data(),
                               .storage = Storage::kPairs,
                               .c = &sum});
    return sum;
  }

  void CheckBlock(int64_t rows, int64_t cols, int64_t runs, int64_t length, int64_t upcoming) {
    // A NaN lies between the runs of A, and in the row of B that follows each.
    const int64_t spacing = length + 1;
    Halves a(rows * runs * spacing - 1);
    Halves b(runs * spacing * cols);
    const bool transposed = random_() % 2 == 0;
    const auto b_at = [&](int64_t k, int64_t col) -> uint16_t& {
      return b[transposed ? col * runs * spacing + k : k * cols + col];
    };
    for (int64_t i = 0; i < std::ssize(a); ++i) a[i] = i % spacing < length ? Draw() : kHalfNan;
    for (int64_t i = 0; i < std::ssize(b); ++i)
      b_at(i / cols, i % cols) = i / cols % spacing < length ? Draw() : kHalfNan;

    const int64_t run_words = (length + 1) / 2 * WidthOf(cols);
    std::vector<uint32_t> panel(runs * run_words);
    std::vector<int64_t> row_offsets(rows);
    std::vector<int64_t> run_offsets(runs);
    for (int64_t row = 0; row < rows; ++row) row_offsets[row] = row * runs * spacing;
    for (int64_t run = 0; run < runs; ++run) {
      run_offsets[run] = run * spacing;
      gemm_.pack_pairs(
          {&b_at(run * spacing, 0), transposed ? 1 : cols, transposed ? runs * spacing : 1},
          length + length % 2, cols, panel.data() + run * run_words);
    }
    // One more column, which must stay as it is.
    const int64_t stride = cols + 1;
    std::vector<float> c(rows * stride, 0.5f);
    std::vector<float> added(rows * stride);
    for (float& number : added) number = Widened(Draw());
    PairKernelFor(GetParam())({.rows = rows,
                               .cols = cols,
                               .a = a.data(),
                               .row_offsets = row_offsets.data(),
                               .run_offsets = run_offsets.data(),
                               .runs = runs,
                               .run_length = length,
                               .b = panel.data(),
                               .storage = Storage::kPairs,
                               .c = c.data(),
                               .c_stride = stride,
                               .accumulate = true,
                               .bias = added.data(),
                               .addend = added.data(),
                               .addend_stride = stride,
                               .clamp = {-9, 11, true},
                               .upcoming = panel.data(),
                               .upcoming_bytes = std::max<int64_t>(upcoming, 0),
                               .streams = upcoming == kJustAhead});
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; ++col) {
        double sum = 0.5 + added[col] + added[row * stride + col];
        for (int64_t k = 0; k < runs * spacing; ++k) {
          if (k % spacing < length)
            sum += double{Widened(a[row_offsets[row] + k])} * Widened(b_at(k, col));
        }
        ASSERT_NEAR(c[row * stride + col], std::clamp(sum, -9.0, 11.0), 2e-5)
            << rows << " x " << cols << " x " << runs << " x " << length;
      }
      ASSERT_EQ(c[row * stride + cols], 0.5f);
    }
  }

  GemmKernels gemm_ = {};
  std::mt19937 random_{1};
};

TEST_P(PairsTest, EveryTileWithEvenAndOddRuns) {
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 13}) {
    for (int64_t cols = gemm_.panel_width; cols > 0; cols -= gemm_.lanes - 1) {
      for (const int64_t upcoming : {kJustAhead, int64_t{0}, int64_t{1} << 20}) {
        CheckBlock(rows, cols, 3, 1 + static_cast<int64_t>(random_() % 4), upcoming);
        CheckBlock(rows, cols, 1, 31 + static_cast<int64_t>(random_() % 4), upcoming);
      }
    }
  }
}

TEST_P(PairsTest, ExtremeValues) {
  const auto dot = [&](const std::vector<float>& a, const std::vector<float>& b) {
    Halves left(a.size());
    Halves right(b.size());
    std::ranges::transform(a, left.begin(), Truncated);
    std::ranges::transform(b, right.begin(), Truncated);
    return Dot(left, right);
  };
  EXPECT_EQ(dot({1, 2, INFINITY}, {1, 1, -1}), -INFINITY);
  EXPECT_EQ(dot({2}, {INFINITY}), INFINITY);
  EXPECT_EQ(dot({0x1p127f, 0x1p127f}, {1, 1}), INFINITY);
  EXPECT_EQ(dot({0x1p127f, 0x1p-126f}, {0x1p-126f, 0x1p127f}), 4);
  EXPECT_EQ(dot({255, 1}, {255, 0x1p-8f}), 65025 + 0x1p-8f);
  EXPECT_TRUE(std::isnan(dot({1, 0}, {1, INFINITY})));
  EXPECT_TRUE(std::isnan(dot({1, 1, NAN}, {1, 1, 0})));
  // Denormal factors and sums count as zero.
  EXPECT_EQ(dot({0x1p-127f}, {0x1p100f}), 0);
  EXPECT_EQ(dot({0x1p-64f}, {0x1p-64f}), 0);
}

TEST_P(Bfloat16Test, RoundsToEvenAndWidensExactly) {
  const ConversionKernels kernels = ConversionKernelsFor(GetParam());
  std::vector<uint32_t> wide;
  Halves want;
  for (const uint32_t high : {0x0000, 0x0001, 0x007F, 0x3F80, 0xBF81, 0x7F7F, 0x8000}) {
    for (const uint32_t low : {0x0000, 0x0001, 0x7FFF, 0x8000, 0x8001, 0xFFFF}) {
      wide.push_back(high << 16 | low);
      want.push_back(high + (low + high % 2 > 0x8000 ? 1 : 0));
    }
  }
  wide.insert(wide.begin(), {0xFF800000, 0x7F800001, 0xFFFFFFFF});
  want.insert(want.begin(), {0xFF80, 0x7FC0, 0xFFFF});
  for (const int64_t step : {1, 2}) {
    const int64_t count = std::ssize(wide) / step;
    Halves narrow(count);
    std::vector<float> back(count);
    const Tile from = {wide.data(), 0, step};
    const Tile middle = {narrow.data(), 0, 1};
    kernels.narrow(&from, middle, 1, count);
    kernels.widen(&middle, {back.data(), 0, 1}, 1, count);
    for (int64_t i = 0; i < count; ++i) {
      EXPECT_EQ(narrow[i], want[i * step]) << i;
      EXPECT_EQ(std::bit_cast<uint32_t>(back[i]), uint32_t{narrow[i]} << 16) << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(EachIsa, Bfloat16Test,
                         ::testing::Values(Isa::kBaseline, Isa::kAvx2, Isa::kAvx512));
INSTANTIATE_TEST_SUITE_P(EachIsa, PairsTest,
                         ::testing::Values(Isa::kBaseline, Isa::kAvx2, Isa::kAvx512Bf16));

}  // namespace
}  // namespace geartrain::cpu
