// The integer kernels against sums in double precision.
#include "backends/cpu/kernels/integer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace geartrain::cpu {
namespace {

struct Product {
  IntegerFormat format;
  int64_t rows = 1;
  int64_t depth = kChunk;
  int64_t cols = 1;
  // Whether each group has a scale of its own.
  bool grouped = false;
  std::vector<float> x;
  std::vector<int> weights;  // [cols][depth], as steps from the middle code.
  bool x_is_int8 = false;
  // Each may be empty.
  std::vector<float> bias;
  std::vector<float> addend;
  Clamp clamp;
};

class IntegerTest : public ::testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (!IsAvailable(GetParam())) GTEST_SKIP() << "this processor lacks the instruction set";
    kernels_ = IntegerKernelsFor(GetParam());
    gemm_ = GemmKernelsFor(GetParam());
  }

  std::vector<IntegerFormat> Formats() const {
    std::vector<IntegerFormat> formats;
    for (const Dot dot : {Dot::kWords, Dot::kBytes, Dot::kHalfChunks}) {
      if (dot != Dot::kWords && dot != kernels_.narrow_dot) continue;
      for (const int64_t bits : {4, 8}) {
        const int64_t most_chunks = dot == Dot::kHalfChunks ? 1 : kMostGroupChunks;
        for (int64_t chunks = 1; chunks <= most_chunks; ++chunks)
          formats.push_back({dot, bits, chunks});
      }
    }
    return formats;
  }

  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  // Weights of up to `reach` steps, and elements of -1, 0 and 1, which every format holds exactly.
  Product Draw(IntegerFormat format, int64_t rows, int64_t depth, int64_t cols, int reach) {
    Product product = {format, rows, depth, cols};
    reach = std::min(reach, 1 << (format.weight_bits - 1));
    for (int64_t i = 0; i < rows * depth; ++i)
      product.x.push_back(static_cast<float>(Between(-1, 1)));
    for (int64_t i = 0; i < cols * depth; ++i)
      product.weights.push_back(Between(-reach, reach - 1));
    return product;
  }

  static float ScaleOf(const Product& product, int64_t col, int64_t group) {
    return static_cast<float>(1 + (col + (product.grouped ? group : 0)) % 3) / 4;
  }

  std::vector<float> Multiply(const Product& product) const {
    const IntegerFormat& format = product.format;
    const int64_t bits = format.weight_bits;
    const int64_t size = format.group_chunks * kChunk;
    const int64_t groups = (product.depth + size - 1) / size;
    const int64_t width = (product.cols + gemm_.lanes - 1) / gemm_.lanes * gemm_.lanes;
    std::vector<uint32_t> codes(groups * size * bits / 32 * width);
    std::vector<uint16_t> scales(groups * width);
    for (int64_t col = 0; col < product.cols; ++col) {
      for (int64_t k = 0; k < groups * size; ++k) {
        const int steps = k < product.depth ? product.weights[col * product.depth + k] : 0;
        codes[k * bits / 32 * width + col] |= static_cast<uint32_t>(steps + (1 << (bits - 1)))
                                              << k * bits % 32;
        scales[k / size * width + col] =
            std::bit_cast<uint32_t>(ScaleOf(product, col, k / size)) >> 16;
      }
    }
    const float norm = bits == 8 ? kernels_.largest_half_norm(
                                       codes.data(), groups * format.group_chunks, product.cols)
                                 : 0;
    EXPECT_TRUE(format.dot != Dot::kHalfChunks || norm < 256);

    std::vector<int8_t> bytes;
    if (product.x_is_int8) bytes.assign(product.x.begin(), product.x.end());
    const int64_t row_bytes = groups * format.group_bytes();
    std::vector<std::byte> rounded(product.rows * row_bytes);
    kernels_.round({format, norm,
                    product.x_is_int8 ? static_cast<const void*>(bytes.data()) : product.x.data(),
                    product.x_is_int8, product.rows, product.depth, product.depth, rounded.data()});
    std::vector<int64_t> offsets(product.rows);
    for (int64_t row = 0; row < product.rows; ++row) offsets[row] = row * row_bytes;
    std::vector<float> c(product.rows * product.cols);
    IntegerBlock block = {.format = format,
                          .rows = product.rows,
                          .cols = product.cols,
                          .a = rounded.data(),
                          .row_offsets = offsets.data(),
                          .run_offsets = offsets.data(),
                          .run_groups = groups,
                          .codes = codes.data(),
                          .scales = scales.data(),
                          .scale_storage = Storage::kBrainFloat,
                          .groups_per_scale = product.grouped ? 1 : 0,
                          .c = c.data(),
                          .c_stride = product.cols,
                          .bias = product.bias.empty() ? nullptr : product.bias.data(),
                          .addend = product.addend.empty() ? nullptr : product.addend.data(),
                          .addend_stride = product.cols,
                          .clamp = product.clamp};
    kernels_.multiply(block);

    std::vector<float> streamed(c.size());
    block.c = streamed.data();
    block.streams = true;
    kernels_.multiply(block);
    EXPECT_EQ(std::memcmp(streamed.data(), c.data(), c.size() * sizeof(float)), 0);
    return c;
  }

  // No element may be off by more than `share` of the largest in its row.
  void ExpectWithin(const Product& product, double share) const {
    const std::vector<float> got = Multiply(product);
    for (int64_t row = 0; row < product.rows; ++row) {
      const float* x = &product.x[row * product.depth];
      const double peak = std::abs(*std::max_element(
          x, x + product.depth, [](float a, float b) { return std::abs(a) < std::abs(b); }));
      for (int64_t col = 0; col < product.cols; ++col) {
        double sum = 0;
        double reach = 0;
        for (int64_t k = 0; k < product.depth; ++k) {
          const double weight =
              product.weights[col * product.depth + k] *
              double{ScaleOf(product, col, k / (product.format.group_chunks * kChunk))};
          sum += x[k] * weight;
          reach += peak * std::abs(weight);
        }
        ASSERT_NEAR(got[row * product.cols + col], sum, (share + 2e-7) * reach)
            << "dot " << static_cast<int>(product.format.dot) << ", " << product.format.weight_bits
            << " bits, " << product.rows << " x " << product.depth << " x " << product.cols
            << ", at " << row << ", " << col;
      }
    }
  }

  IntegerKernels kernels_;
  GemmKernels gemm_;
  std::mt19937 random_{1};
};

TEST_P(IntegerTest, EveryTileIsExact) {
  for (const IntegerFormat& format : Formats()) {
    for (int64_t rows = 1; rows <= kernels_.tile_rows + 1; ++rows) {
      for (int64_t cols = gemm_.lanes; cols <= gemm_.panel_width; cols += gemm_.lanes) {
        Product product = Draw(format, rows, Between(1, 150), cols - rows % 2 * Between(1, 3), 60);
        product.grouped = Between(0, 1) == 1;
        ExpectWithin(product, 0);
      }
    }
  }
}

TEST_P(IntegerTest, EveryTileAppliesTheEpilogue) {
  constexpr float kLimit = 150;
  for (const IntegerFormat& format : Formats()) {
    for (int64_t rows = 1; rows <= kernels_.tile_rows; ++rows) {
      for (int64_t cols = gemm_.lanes; cols <= gemm_.panel_width; cols += gemm_.lanes) {
        Product product = Draw(format, rows, 70, cols - Between(0, 3), 60);
        product.grouped = Between(0, 1) == 1;
        const std::vector<float> sums = Multiply(product);
        const auto draw = [&] { return static_cast<float>(Between(-99, 99)); };
        std::generate_n(std::back_inserter(product.bias), product.cols, draw);
        std::generate_n(std::back_inserter(product.addend), sums.size(), draw);
        product.clamp = {.low = -kLimit, .high = kLimit, .enabled = true};
        const std::vector<float> got = Multiply(product);
        for (size_t i = 0; i < got.size(); ++i) {
          const float sum = sums[i] + product.bias[i % product.cols] + product.addend[i];
          ASSERT_NEAR(got[i], std::clamp(sum, -kLimit, kLimit), 1e-4)
              << rows << " x " << product.cols << ", at " << i;
        }
      }
    }
  }
}

TEST_P(IntegerTest, RoundingLosesHalfAStepAtAnySize) {
  std::normal_distribution<float> normal;
  for (const IntegerFormat& format : Formats()) {
    for (const float size : {1e-30f, 1e-18f, 1.0f, 1e18f, 1e30f}) {
      Product product = Draw(format, 3, 70, 5, 60);
      for (float& x : product.x) x = size * normal(random_);
      ExpectWithin(product, format.dot == Dot::kWords   ? 0x1p-15
                            : format.dot == Dot::kBytes ? 0.5 / 126
                                                        : 1.0 / 30);
    }
  }
}

// A sum is largest where the elements are in proportion to the weights.
TEST_P(IntegerTest, NoSumOverflows) {
  for (const IntegerFormat& format : Formats()) {
    const int middle = 1 << (format.weight_bits - 1);
    for (int64_t filled = 1; filled <= kChunk; ++filled) {
      const bool bounded = format.dot == Dot::kHalfChunks;
      const int64_t in_half = filled / 4 * 2 + std::min<int64_t>(filled % 4, 2);
      const int reach =
          std::min(middle, bounded ? static_cast<int>(255.9 / std::sqrt(in_half)) : middle);
      Product product = {format, 2, 4 * kChunk, 2};
      for (const int steps : {std::min(reach, middle - 1), -reach}) {
        for (int64_t k = 0; k < product.depth; ++k) {
          product.weights.push_back(k % kChunk < filled ? steps : 0);
          // The float below 2 rounds up to the top of the range.
          product.x.push_back(
              k % kChunk < filled ? std::copysign(0x1.fffffep0f, static_cast<float>(steps)) : 0);
        }
      }
      ExpectWithin(product, format.dot == Dot::kWords ? 0x1p-14 : 0);
    }
  }
}

TEST_P(IntegerTest, WholeNumbersStayExact) {
  for (const IntegerFormat& format : Formats()) {
    if (format.dot == Dot::kHalfChunks) continue;
    Product product = Draw(format, 3, 133, 3, 128);
    for (float& x : product.x)
      x = static_cast<float>(Between(0, 1) == 0 ? -128 : Between(-128, 127));
    product.x_is_int8 = true;
    ExpectWithin(product, 0);
    if (format.dot != Dot::kWords) continue;
    for (float& x : product.x) x = static_cast<float>(Between(-16383, 16383));
    product.x_is_int8 = false;
    ExpectWithin(product, 0);
  }
}

TEST_P(IntegerTest, WhatIsNotFiniteSpoilsOnlyItsRow) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const IntegerFormat& format : Formats()) {
    Product product = Draw(format, 5, 40, 2, 60);
    std::fill_n(product.x.begin(), product.depth, 0.0f);
    const std::vector<float> clean = Multiply(product);
    product.x[1 * 40 + 3] = kInfinity;
    product.x[2 * 40 + 39] = -kInfinity;
    product.x[3 * 40 + 16] = -std::nanf("");
    const std::vector<float> got = Multiply(product);
    for (size_t i = 0; i < got.size(); ++i) {
      EXPECT_TRUE(i < 2 ? got[i] == 0 : i < 8 ? std::isnan(got[i]) : got[i] == clean[i]) << i;
    }
  }
}

TEST_P(IntegerTest, FindsTheLargestHalfNorm) {
  const int64_t width = 2 * gemm_.lanes;
  std::vector<uint32_t> codes(16 * width, 0x80808080);
  codes[width - 1] = 0;  // Padding.
  codes[9 * width + width - 2] = 0x7d800a80;
  codes[15 * width + width - 2] = 0x80848080;
  EXPECT_EQ(kernels_.largest_half_norm(codes.data(), 2, width - 1), 118);
  codes[9 * width + width - 2] = 0x7d808080;
  EXPECT_EQ(kernels_.largest_half_norm(codes.data(), 2, width - 1), 5);
  codes[0] = codes[width] = 0x80800000;
  EXPECT_TRUE(std::isinf(kernels_.largest_half_norm(codes.data(), 2, width - 1)));
}

INSTANTIATE_TEST_SUITE_P(EachIsa, IntegerTest,
                         ::testing::Values(Isa::kBaseline, Isa::kNeonDot, Isa::kAvx2, Isa::kAvxVnni,
                                           Isa::kAvx512, Isa::kAvx512Vnni, Isa::kAvx512Bf16),
                         [](const auto& isa) { return std::string(NameOf(isa.param)); });

}  // namespace
}  // namespace geartrain::cpu
