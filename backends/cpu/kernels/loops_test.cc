// Each kernel against a plain loop. These need nothing but the kernels, so they also run emulated.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "gtest/gtest.h"

namespace geartrain::cpu {
namespace {

using Floats = std::vector<float>;
constexpr Clamp kClamp = {-1.5f, 2, true};
constexpr float kUntouched = 77;

class LoopTest : public ::testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (!IsAvailable(GetParam())) GTEST_SKIP() << "this processor lacks the instruction set";
  }

  Floats Random(int64_t count) {
    Floats numbers(count);
    for (float& number : numbers) number = std::uniform_real_distribution<float>(-1, 1)(random_);
    return numbers;
  }

  static void ExpectNear(const Floats& got, const Floats& want, double tolerance = 1e-5) {
    ASSERT_EQ(got.size(), want.size());
    for (size_t i = 0; i < got.size(); ++i) ASSERT_NEAR(got[i], want[i], tolerance) << "at " << i;
  }

  void CheckProduct(int64_t rows, int64_t cols, Storage storage, bool streams);

 private:
  std::mt19937 random_{1};
};

// For zero and the normal numbers that the narrow type holds exactly.
uint16_t Narrow(Storage storage, float number) {
  const auto bits = std::bit_cast<uint32_t>(number);
  if (storage == Storage::kBrainFloat || number == 0) return bits >> 16;
  return (bits >> 16 & 0x8000) | (((bits & 0x7FFFFFFF) >> 13) - (112 << 10));
}

void LoopTest::CheckProduct(int64_t rows, int64_t cols, Storage storage, bool streams) {
  constexpr int64_t kDepth = 22;
  const GemmKernels kernels = GemmKernelsFor(GetParam());
  const Floats a = Random(rows * kDepth);
  const Floats bias = Random(cols);
  const Floats addend = Random(rows * cols);
  Floats b = Random(cols * kDepth);
  for (float& number : b) number = std::round(number * 64) / 64;
  alignas(64) std::array<float, kDepth * 64> panel = {};
  alignas(64) std::array<float, kDepth * 64> widened = {};
  alignas(64) std::array<uint16_t, kDepth * 64> narrow = {};
  kernels.pack_panel({b.data(), 1, kDepth}, kDepth, cols, panel.data());
  if (storage != Storage::kFloat) {
    std::ranges::transform(panel, narrow.begin(), [&](float x) { return Narrow(storage, x); });
    kernels.widen(storage, narrow.data(), std::ssize(narrow), widened.data());
    ASSERT_EQ(widened, panel);
  }

  Floats got(rows * (cols + 1), kUntouched);
  Floats want = got;
  std::vector<int64_t> row_offsets;
  for (int64_t row = 0; row < rows; ++row) {
    row_offsets.push_back(row * kDepth);
    for (int64_t col = 0; col < cols; ++col) {
      const float sum = std::inner_product(&a[row * kDepth], &a[row * kDepth] + kDepth,
                                           &b[col * kDepth], bias[col] + addend[row * cols + col]);
      want[row * (cols + 1) + col] = std::clamp(sum, kClamp.low, kClamp.high);
    }
  }
  const int64_t run_offsets[] = {0, kDepth / 2};
  const void* stored =
      storage == Storage::kFloat ? static_cast<void*>(panel.data()) : narrow.data();
  kernels.multiply({.rows = rows,
                    .cols = cols,
                    .a = a.data(),
                    .row_offsets = row_offsets.data(),
                    .run_offsets = run_offsets,
                    .runs = 2,
                    .run_length = kDepth / 2,
                    .b = stored,
                    .storage = storage,
                    .c = got.data(),
                    .c_stride = cols + 1,
                    .bias = bias.data(),
                    .addend = addend.data(),
                    .addend_stride = cols,
                    .clamp = kClamp,
                    .streams = streams});
  ExpectNear(got, want);
}

TEST_P(LoopTest, ProductsOfEveryTile) {
  for (const Storage storage : {Storage::kFloat, Storage::kHalf, Storage::kBrainFloat}) {
    for (int64_t rows = 1; rows <= 13; ++rows) {
      for (int64_t cols = 1; cols <= GemmKernelsFor(GetParam()).panel_width; ++cols) {
        for (const bool streams : {false, true})
          ASSERT_NO_FATAL_FAILURE(CheckProduct(rows, cols, storage, streams))
              << rows << " x " << cols;
      }
    }
  }
}

TEST_P(LoopTest, Depthwise) {
  constexpr int64_t kWidth = 19;
  constexpr std::array<int64_t, 4> kCases[] = {
      {37, 1, 3, 1}, {37, 1, 3, 2}, {37, 1, 5, 1}, {37, 1, 5, 2}, {37, 1, 7, 1},
      {37, 1, 4, 3}, {3, 1, 3, 1},  {36, 4, 3, 1}, {38, 2, 3, 2}, {36, 4, 2, 1}};
  for (const auto& [channels, group, taps, stride] : kCases) {
    const int64_t padding = taps / 2;
    const int64_t out_width = (kWidth + 2 * padding - taps) / stride + 1;
    const Floats x = Random(2 * kWidth * channels);
    const Floats filter = Random(group * 2 * taps * channels);
    const Floats bias = Random(channels);
    Floats got(out_width * channels);
    Floats want = got;
    for (int64_t i = 0; i < std::ssize(want); ++i) {
      const int64_t channel = i % channels;
      float sum = bias[channel];
      for (int64_t tap = 0; tap < group * 2 * taps; ++tap) {
        const int64_t col = i / channels * stride + tap % taps - padding;
        if (col < 0 || col >= kWidth) continue;
        sum += filter[tap * channels + channel] * x[(tap / taps % 2 * kWidth + col) * channels +
                                                    channel / group * group + tap / taps / 2];
      }
      want[i] = std::clamp(sum, kClamp.low, kClamp.high);
    }
    DepthwiseKernelsFor(GetParam())
        .convolve_row({.channels = channels,
                       .in_width = kWidth,
                       .out_width = out_width,
                       .filter_width = taps,
                       .stride = stride,
                       .left_padding = padding,
                       .group = static_cast<int32_t>(group),
                       .member_stride = 2 * taps * channels,
                       .filter_rows = 2,
                       .filter = filter.data(),
                       .x = x.data(),
                       .x_row_stride = kWidth * channels,
                       .bias = bias.data(),
                       .clamp = kClamp,
                       .out = got.data()});
    ExpectNear(got, want);
  }
}

// The filter is the outer product of the taps 1, 2, -1 with themselves, and these are their points.
TEST_P(LoopTest, Winograd) {
  constexpr int64_t kChannels = 21;
  const Floats taps = {1, 2, -1};
  for (const Floats& filter :
       {Floats{1, 1, -1, -1}, Floats{0.25f, -1 / 3.0f, 1 / 3.0f, 1 / 24.0f, -7 / 24.0f, -1}}) {
    const int64_t side = std::ssize(filter);
    const int64_t out = side - 2;
    const WinogradKernels kernels = WinogradKernelsFor(
        GetParam(), side == 4 ? WinogradTile::kSquareOf4 : WinogradTile::kSquareOf6);
    const Floats x = Random(side * side * kChannels);
    std::vector<const float*> pixels(side * side);
    for (int64_t i = 0; i < side * side; ++i) pixels[i] = &x[i * kChannels];
    Floats points(x.size());
    kernels.to_points(pixels.data(), kChannels, points.data(), kChannels);
    for (int64_t i = 0; i < std::ssize(points); ++i)
      points[i] *= filter[i / kChannels / side] * filter[i / kChannels % side];

    Floats got(out * out * kChannels);
    Floats want = got;
    for (int64_t i = 0; i < std::ssize(want); ++i) {
      const int64_t corner = i / kChannels / out * side + i / kChannels % out;
      for (int64_t tap = 0; tap < 9; ++tap)
        want[i] += taps[tap / 3] * taps[tap % 3] *
                   pixels[corner + tap / 3 * side + tap % 3][i % kChannels];
    }
    Floats peaks(out * out * GemmKernelsFor(GetParam()).lanes);
    const WinogradOutput tile = {.channels = kChannels,
                                 .points = points.data(),
                                 .point_stride = kChannels,
                                 .rows = out,
                                 .cols = out,
                                 .row_stride = out * kChannels,
                                 .col_stride = kChannels,
                                 .out = got.data(),
                                 .peaks = peaks.data()};
    kernels.to_pixels(tile, 0);
    ExpectNear(got, want, 1e-4);
    EXPECT_EQ(kernels.find_faint(peaks.data(), out * out, 0.01f), 0);
    const auto largest = std::ranges::max_element(got, {}, [](float y) { return std::abs(y); });
    EXPECT_EQ(kernels.find_faint(peaks.data(), out * out, 1),
              (1 << out * out) - 1 - (1 << (largest - got.begin()) / kChannels));
    points.back() = INFINITY;
    kernels.to_pixels(tile, 0);
    EXPECT_EQ(kernels.find_faint(peaks.data(), out * out, 0.01f), -1);
  }
}

TEST_P(LoopTest, Rows) {
  const RowKernels kernels = RowKernelsFor(GetParam());
  for (const int64_t count : {1, 3, 16, 71, 300}) {
    const Floats x = Random(count);
    const Floats y = Random(count);
    Floats got(count + 1, kUntouched);
    const auto mean_of = [&](auto term) {
      double sum = 0;
      for (int64_t i = 0; i < count; ++i) sum += term(i);
      return sum / static_cast<double>(count);
    };
    const auto expect = [&](auto formula) {
      for (int64_t i = 0; i < count; ++i)
        ASSERT_NEAR(got[i], formula(i), 1e-5) << i << " of " << count;
      ASSERT_EQ(got.back(), kUntouched);
    };
    const double mean = mean_of([&](int64_t i) { return x[i]; });
    const double square = mean_of([&](int64_t i) { return x[i] * x[i]; });
    const double total =
        mean_of([&](int64_t i) { return std::exp(x[i]); }) * static_cast<double>(count);

    kernels.layer_norm(x.data(), y.data(), x.data(), 0.5f, count, got.data());
    expect([&](int64_t i) {
      return (x[i] - mean) / std::sqrt(square - mean * mean + 0.5) * y[i] + x[i];
    });
    kernels.rms_norm(x.data(), y.data(), 0.5f, count, got.data());
    expect([&](int64_t i) { return x[i] / std::sqrt(square + 0.5) * y[i]; });
    kernels.softmax(x.data(), count, got.data());
    expect([&](int64_t i) { return std::exp(x[i]) / total; });
    kernels.flushed_softmax(x.data(), count, got.data());
    expect([&](int64_t i) { return std::exp(x[i]) / total; });
    kernels.log_softmax(x.data(), count, got.data());
    expect([&](int64_t i) { return x[i] - std::log(total); });

    std::vector<uint8_t> keep(count);
    for (int64_t i = 0; i < count; i += 3) keep[i] = 1;
    const auto kept = [&](int64_t i) { return std::exp(2.0 * x[i]) * keep[i]; };
    std::ranges::copy(x, got.begin());
    const float factor = kernels.attention_weights(got.data(), 2, nullptr, keep.data(), count);
    kernels.scale(got.data(), factor, count, got.data());
    expect([&](int64_t i) { return kept(i) / mean_of(kept) / static_cast<double>(count); });

    const double dot = std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
    std::ranges::copy(y, got.begin());
    kernels.softmax_gradient(x.data(), 0.5f, count, got.data());
    expect([&](int64_t i) { return 0.5 * x[i] * (y[i] - dot); });
  }
}

TEST_P(LoopTest, AcrossRows) {
  constexpr int64_t kCount = 37;
  const RowKernels kernels = RowKernelsFor(GetParam());
  const Floats x = Random(2 * kCount);
  const int64_t offsets[] = {0, kCount};
  Floats largest(kCount);
  Floats shares(2 * kCount);
  kernels.reduce_rows(Reduction::kMax, x.data(), offsets, 2, kCount, largest.data());
  kernels.add_to_largest(x.data(), offsets, 2, largest.data(), kCount, shares.data());
  for (int64_t i = 0; i < 2 * kCount; ++i)
    EXPECT_EQ(shares[i], x[i] > x[(i + kCount) % (2 * kCount)] ? x[i] : 0);
}

TEST_P(LoopTest, ArithmeticKeepsNan) {
  const std::pair<const char*, float (*)(float, float)> ops[] = {
      {"add", [](float a, float b) { return a + b; }},
      {"sub", [](float a, float b) { return a - b; }},
      {"mul", [](float a, float b) { return a * b; }},
      {"div", [](float a, float b) { return a / b; }},
      {"max", [](float a, float b) { return std::isnan(b) ? b : std::max(a, b); }},
      {"min", [](float a, float b) { return std::isnan(b) ? b : std::min(a, b); }},
      {"hardswish", [](float a, float) { return a * (a + 3) / 6; }}};
  Floats a = Random(23);
  Floats b = Random(23);
  Floats got(23);
  a[2] = b[21] = NAN;
  const Tile tiles[] = {{a.data(), 0, 1}, {b.data(), 0, 1}, {got.data(), 0, 1}};
  for (const auto& [name, formula] : ops) {
    ElementwiseKernelsFor(GetParam()).find(name)(tiles, tiles[2], 1, std::ssize(got));
    for (size_t i = 0; i < got.size(); ++i) {
      const float want = formula(a[i], b[i]);
      EXPECT_TRUE(std::isnan(want) ? std::isnan(got[i]) : std::abs(got[i] / want - 1) < 1e-6)
          << name << " gives " << got[i] << " for " << want;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(EachIsa, LoopTest,
                         ::testing::Values(Isa::kBaseline, Isa::kAvx2, Isa::kAvx512));

}  // namespace
}  // namespace geartrain::cpu
