// The transforms of Winograd's convolution, at the points 0, 1, -1, then 2, -2, then 1/2, -1/2, and
// infinity.
// steps/winograd_filter.cc has the filter's.
#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/winograd.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE V Plus(float factor, V x, V y) { return hn::MulAdd(Splat(factor), x, y); }

HWY_INLINE void Forward(const V (&d)[4], V (&to)[4]) {
  to[0] = hn::Sub(d[0], d[2]);
  to[1] = hn::Add(d[1], d[2]);
  to[2] = hn::Sub(d[2], d[1]);
  to[3] = hn::Sub(d[3], d[1]);
}

HWY_INLINE void Forward(const V (&d)[6], V (&to)[6]) {
  const V even_at_1 = Plus(-4, d[2], d[4]);
  const V odd_at_1 = Plus(-4, d[1], d[3]);
  const V even_at_2 = hn::Sub(d[4], d[2]);
  const V odd_at_2 = hn::Sub(d[3], d[1]);
  to[0] = Plus(4, d[0], Plus(-5, d[2], d[4]));
  to[1] = hn::Add(even_at_1, odd_at_1);
  to[2] = hn::Sub(even_at_1, odd_at_1);
  to[3] = Plus(2, odd_at_2, even_at_2);
  to[4] = Plus(-2, odd_at_2, even_at_2);
  to[5] = Plus(4, d[1], Plus(-5, d[3], d[5]));
}

HWY_INLINE void Forward(const V (&d)[8], V (&to)[8]) {
  const V even_at_1 = Plus(-4.25f, d[4], hn::Add(d[2], d[6]));
  const V odd_at_1 = Plus(-4.25f, d[3], hn::Add(d[1], d[5]));
  const V even_at_2 = Plus(0.25f, d[2], Plus(-1.25f, d[4], d[6]));
  const V odd_at_2 = Plus(0.25f, d[1], Plus(-1.25f, d[3], d[5]));
  const V even_at_half = Plus(4, d[2], Plus(-5, d[4], d[6]));
  const V odd_at_half = Plus(4, d[1], Plus(-5, d[3], d[5]));
  to[0] = Plus(5.25f, hn::Sub(d[2], d[4]), hn::Sub(d[6], d[0]));
  to[1] = hn::Add(even_at_1, odd_at_1);
  to[2] = hn::Sub(even_at_1, odd_at_1);
  to[3] = Plus(2, odd_at_2, even_at_2);
  to[4] = Plus(-2, odd_at_2, even_at_2);
  to[5] = Plus(0.5f, odd_at_half, even_at_half);
  to[6] = Plus(-0.5f, odd_at_half, even_at_half);
  to[7] = Plus(5.25f, hn::Sub(d[3], d[5]), hn::Sub(d[7], d[1]));
}

HWY_INLINE void Backward(const V (&m)[4], V (&to)[2]) {
  to[0] = hn::Add(m[0], hn::Add(m[1], m[2]));
  to[1] = hn::Add(m[3], hn::Sub(m[1], m[2]));
}

HWY_INLINE void Backward(const V (&m)[6], V (&to)[4]) {
  const V even_at_1 = hn::Add(m[1], m[2]);
  const V odd_at_1 = hn::Sub(m[1], m[2]);
  const V even_at_2 = hn::Add(m[3], m[4]);
  const V odd_at_2 = hn::Sub(m[3], m[4]);
  to[0] = hn::Add(m[0], hn::Add(even_at_1, even_at_2));
  to[1] = Plus(2, odd_at_2, odd_at_1);
  to[2] = Plus(4, even_at_2, even_at_1);
  to[3] = hn::Add(m[5], Plus(8, odd_at_2, odd_at_1));
}

template <int kSide>
void ToPoints(const float* const* pixels, int64_t channels, float* points, int64_t point_stride) {
  for (int64_t next = 0; next < channels; next += kLanes) {
    // The last vector overlaps the one before, so nothing is masked.
    const int64_t channel = std::min(next, channels - kLanes);
    V across[kSide][kSide];
    V line[kSide];
    for (int row = 0; row < kSide; ++row) {
      GT_UNROLL for (int col = 0; col < kSide; ++col) line[col] =
          Load(pixels[row * kSide + col] + channel);
      Forward(line, across[row]);
    }
    for (int col = 0; col < kSide; ++col) {
      V down[kSide];
      GT_UNROLL for (int row = 0; row < kSide; ++row) line[row] = across[row][col];
      Forward(line, down);
      GT_UNROLL for (int row = 0; row < kSide; ++row)
          Store(down[row], points + (row * kSide + col) * point_stride + channel);
    }
  }
}

void LineToPoints(const float* const* pixels, int64_t channels, float* points,
                  int64_t point_stride) {
  for (int64_t next = 0; next < channels; next += kLanes) {
    const int64_t channel = std::min(next, channels - kLanes);
    V line[8];
    V moved[8];
    GT_UNROLL for (int i = 0; i < 8; ++i) line[i] = Load(pixels[i] + channel);
    Forward(line, moved);
    GT_UNROLL for (int i = 0; i < 8; ++i) Store(moved[i], points + i * point_stride + channel);
  }
}

HWY_INLINE void PutPixel(const WinogradOutput& tile, V sum, V bias, int64_t number, int64_t at,
                         int64_t count) {
  float* const peak = tile.peaks + number * kLanes;
  Store(hn::MulAdd(sum, Zeros(), AtLeast(Load(peak), hn::Abs(sum))), peak);
  V pixel = hn::Add(sum, bias);
  if (tile.addend) pixel = hn::Add(pixel, Load(tile.addend + at, count));
  if (tile.clamp.enabled) pixel = Clamped(pixel, tile.clamp.low, tile.clamp.high);
  Store(pixel, tile.out + at, count);
}

void LineToPixels(const WinogradOutput& shared_tile, int64_t line_pixels) {
  const WinogradOutput tile = shared_tile;
  ForEachVector(tile.channels, [&](int64_t channel, int64_t count) HWY_ATTR {
    V m[8];
    GT_UNROLL for (int i = 0; i < 8; ++i) m[i] =
        Load(tile.points + i * tile.point_stride + channel, count);
    const V bias = tile.bias ? Load(tile.bias + channel, count) : Zeros();
    GT_UNROLL for (int col = 0; col < kMostLinePixels; ++col) {
      if (col == tile.cols) break;
      const auto pair = [&](int i) HWY_ATTR {
        return col % 2 == 0 ? hn::Add(m[i], m[i + 1]) : hn::Sub(m[i], m[i + 1]);
      };
      const auto power = static_cast<float>(1 << col);
      V sum = Plus(power, pair(3), Plus(1 / power, pair(5), pair(1)));
      if (col == 0) sum = hn::Add(sum, m[0]);
      if (col + 1 == line_pixels) sum = hn::Add(sum, m[7]);
      PutPixel(tile, sum, bias, col, col * tile.col_stride + channel, count);
    }
  });
}

template <int kSide>
void ToPixels(const WinogradOutput& shared_tile, int64_t /*line_pixels*/) {
  constexpr int kOut = kSide - 2;
  const WinogradOutput tile = shared_tile;
  ForEachVector(tile.channels, [&](int64_t channel, int64_t count) HWY_ATTR {
    V down[kSide][kOut];
    V line[kSide];
    for (int col = 0; col < kSide; ++col) {
      GT_UNROLL for (int row = 0; row < kSide; ++row) line[row] =
          Load(tile.points + (row * kSide + col) * tile.point_stride + channel, count);
      Backward(line, down[col]);
    }
    const V bias = tile.bias ? Load(tile.bias + channel, count) : Zeros();
    for (int row = 0; row < tile.rows; ++row) {
      V pixels[kOut];
      GT_UNROLL for (int col = 0; col < kSide; ++col) line[col] = down[col][row];
      Backward(line, pixels);
      GT_UNROLL for (int col = 0; col < kOut; ++col) {
        if (col == tile.cols) break;
        PutPixel(tile, pixels[col], bias, row * kOut + col,
                 row * tile.row_stride + col * tile.col_stride + channel, count);
      }
    }
  });
}

int32_t FindFaint(const float* peaks, int64_t pixels, float share) {
  V largest = Zeros();
  V spoiled = Zeros();
  for (int64_t i = 0; i < pixels; ++i) {
    largest = hn::Max(largest, Load(peaks + i * kLanes));
    spoiled = hn::MulAdd(Load(peaks + i * kLanes), Zeros(), spoiled);
  }
  if (!hn::AllFalse(kFloats, hn::IsNaN(spoiled))) return -1;
  const V least = hn::Mul(hn::MaxOfLanes(kFloats, largest), Splat(share));
  int32_t faint = 0;
  for (int64_t i = 0; i < pixels; ++i)
    faint |= int32_t{hn::AllTrue(kFloats, hn::Lt(Load(peaks + i * kLanes), least))} << i;
  return faint;
}

}  // namespace

WinogradKernels MakeWinogradKernels(WinogradTile tile) {
  if (tile == WinogradTile::kSquareOf4) return {&ToPoints<4>, &ToPixels<4>, &FindFaint};
  if (tile == WinogradTile::kSquareOf6) return {&ToPoints<6>, &ToPixels<6>, &FindFaint};
  return {&LineToPoints, &LineToPixels, &FindFaint};
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
WinogradKernels WinogradKernelsFor(Isa isa, WinogradTile tile) {
  return GT_VARIANT_FOR_ISA(isa, MakeWinogradKernels)(tile);
}
}  // namespace geartrain::cpu
#endif
