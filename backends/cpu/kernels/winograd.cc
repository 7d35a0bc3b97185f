// The transforms of Winograd's convolution, at the points 0, 1, -1, then 2, -2, and infinity.
// steps/winograd_filter.cc has the filter's.
#include <algorithm>
#include <array>
#include <cmath>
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

template <int kSide>
void ToPixels(const WinogradOutput& shared_tile) {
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
        const int64_t at = row * tile.row_stride + col * tile.col_stride + channel;
        float* const peak = tile.peaks + (row * kOut + col) * kLanes;
        const V raised = AtLeast(Load(peak), hn::Abs(pixels[col]));
        Store(hn::MulAdd(pixels[col], Zeros(), raised), peak);
        V pixel = hn::Add(pixels[col], bias);
        if (tile.addend) pixel = hn::Add(pixel, Load(tile.addend + at, count));
        if (tile.clamp.enabled) pixel = Clamped(pixel, tile.clamp.low, tile.clamp.high);
        Store(pixel, tile.out + at, count);
      }
    }
  });
}

// NaN where a lane is.
HWY_INLINE float Peak(const float* lanes) {
  const V x = Load(lanes);
  return hn::AllFalse(kFloats, hn::IsNaN(x)) ? hn::ReduceMax(kFloats, x) : std::nanf("");
}

void JoinPeaks(const float* peaks, int64_t pixels, float* joined) {
  for (int64_t i = 0; i < pixels; ++i) joined[i] = Peak(peaks + i * kLanes);
}

}  // namespace

std::array<WinogradKernels, 2> MakeWinogradKernels() {
  return {{{&ToPoints<4>, &ToPixels<4>, &JoinPeaks}, {&ToPoints<6>, &ToPixels<6>, &JoinPeaks}}};
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
std::array<WinogradKernels, 2> WinogradKernelsFor(Isa isa) {
  using Table = std::array<WinogradKernels, 2>;
  return GT_CALL_FOR_ISA(isa, Table, MakeWinogradKernels);
}
}  // namespace geartrain::cpu
#endif
