// Depthwise and narrowly grouped convolution, with channels across the lanes of a vector.
#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/depthwise.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

// Output pixels per tile: enough independent sums to hide the latency of two FMA units.
constexpr int kPixels = 8;

// How the channels fill a vector: wholly, only in part, or as whole groups.
enum class Fill : uint8_t { kWhole, kPart, kGroups };

// Gives each lane one member of its group.
using Members = decltype(hn::IndicesFromVec(kFloats, hn::Zero(hn::RebindToSigned<Floats>())));

HWY_INLINE Members MemberOfEachGroup(int32_t group, int32_t member) {
  const hn::RebindToSigned<Floats> words;
  const auto first = hn::And(hn::Iota(words, 0), hn::Set(words, -group));
  return hn::IndicesFromVec(kFloats, hn::Add(first, hn::Set(words, member)));
}

// Adds kTaps neighbouring taps of one filter row. Each input pixel is loaded once and serves every
// output under it. `start` is the input column under the first tap of the first output.
template <int kTaps, int kStride, bool kInside, Fill kFill>
HWY_INLINE void AddTaps(const DepthwiseRow& row, const float* x, const float* filter, int64_t start,
                        Members members, V (&sums)[kPixels]) {
  const int64_t channels = row.channels;
  const int64_t count = kFill == Fill::kPart ? channels : kLanes;
  // One tap at a time suits any stride; then neighbouring outputs share nothing.
  const int64_t spacing = kTaps == 1 ? row.stride : 1;
  V taps[kTaps];
  GT_UNROLL for (int tap = 0; tap < kTaps; ++tap) taps[tap] = Load(filter + tap * channels, count);
  int64_t position = start * channels;
  GT_UNROLL for (int i = 0; i < (kPixels - 1) * kStride + kTaps; ++i) {
    if (kInside ||
        static_cast<uint64_t>(position) < static_cast<uint64_t>(row.in_width * channels)) {
      V pixel = Load(x + position, count);
      if constexpr (kFill == Fill::kGroups) pixel = hn::TableLookupLanes(pixel, members);
      GT_UNROLL for (int tap = 0; tap < kTaps; ++tap) {
        if (i >= tap && (i - tap) % kStride == 0 && (i - tap) / kStride < kPixels) {
          V& sum = sums[(i - tap) / kStride];
          sum = hn::MulAdd(pixel, taps[tap], sum);
        }
      }
    }
    position += spacing * channels;
    // Stops the compiler from keeping one pointer per pixel, which would spill.
    asm("" : "+r"(position));
  }
}

template <int kTaps, int kStride, bool kInside, Fill kFill>
void ConvolveTile(const DepthwiseRow& shared_row, int64_t first_pixel) {
  const DepthwiseRow row = shared_row;
  const int64_t channels = row.channels;
  const int64_t count = kFill == Fill::kPart ? channels : kLanes;
  const int64_t start = first_pixel * row.stride - row.left_padding;
  const int64_t pixels = row.out_width - first_pixel;
  for (int64_t next = 0; next < channels; next += kLanes) {
    // The last vector overlaps the one before, so only a lone one is masked.
    const int64_t channel = std::min(next, channels - count);
    V sums[kPixels];
    GT_UNROLL for (V& sum : sums) sum = Zeros();
    for (int32_t member = 0; member < (kFill == Fill::kGroups ? row.group : 1); ++member) {
      const Members members = MemberOfEachGroup(row.group, member);
      for (int64_t z = 0; z < (kFill == Fill::kGroups ? 1 : row.planes); ++z) {
        const float* filter =
            row.filter + member * row.member_stride + z * row.filter_plane_stride + channel;
        for (int64_t y = 0; y < row.filter_rows; ++y) {
          const float* x = row.x + z * row.x_plane_stride + y * row.x_row_stride + channel;
          for (int64_t tap = 0; tap < (kTaps == 1 ? row.filter_width : 1); ++tap) {
            AddTaps<kTaps, kStride, kInside, kFill>(row, x, filter, start + tap * row.dilation,
                                                    members, sums);
            filter += kTaps * channels;
          }
        }
      }
    }
    if (row.bias) {
      const V bias = Load(row.bias + channel, count);
      GT_UNROLL for (V& sum : sums) sum = hn::Add(sum, bias);
    }
    if (row.clamp.enabled) {
      GT_UNROLL for (V& sum : sums) sum = Clamped(sum, row.clamp.low, row.clamp.high);
    }
    float* out = row.out + first_pixel * channels + channel;
    GT_UNROLL for (int pixel = 0; pixel < kPixels; ++pixel) {
      if (pixel < pixels) Store(sums[pixel], out + pixel * channels, count);
    }
  }
}

template <int kTaps, int kStride, Fill kFill>
void ConvolveTiles(const DepthwiseRow& row) {
  const int64_t span = (kPixels - 1) * row.stride + (row.filter_width - 1) * row.dilation + 1;
  for (int64_t pixel = 0; pixel < row.out_width; pixel += kPixels) {
    const int64_t start = pixel * row.stride - row.left_padding;
    if (start >= 0 && start + span <= row.in_width) {
      ConvolveTile<kTaps, kStride, true, kFill>(row, pixel);
    } else {
      ConvolveTile<kTaps, kStride, false, kFill>(row, pixel);
    }
  }
}

template <int kTaps, Fill kFill = Fill::kWhole>
void ConvolveWithTaps(const DepthwiseRow& row) {
  row.stride == 1 ? ConvolveTiles<kTaps, 1, kFill>(row) : ConvolveTiles<kTaps, 2, kFill>(row);
}

void ConvolveRow(const DepthwiseRow& row) {
  if (row.channels < kLanes) return ConvolveTiles<1, 1, Fill::kPart>(row);
  const int64_t neighbours = row.dilation == 1 && row.stride <= 2 ? row.filter_width : 0;
  if (row.group > 1) {
    return neighbours == 3 ? ConvolveWithTaps<3, Fill::kGroups>(row)
                           : ConvolveTiles<1, 1, Fill::kGroups>(row);
  }
  switch (neighbours) {
    case 3:
      return ConvolveWithTaps<3>(row);
    case 5:
      return ConvolveWithTaps<5>(row);
    case 7:
      return ConvolveWithTaps<7>(row);
    default:
      return ConvolveTiles<1, 1, Fill::kWhole>(row);
  }
}

// A vector holds whole groups, and a shuffle gives each output one input of its group.
template <int kGroup>
void AddToGroupedTap(const DepthwiseTap& shared_tap) {
  constexpr int kChains = (kGroup + 3) / kGroup;
  const DepthwiseTap tap = shared_tap;
  const hn::RebindToSigned<Floats> integers;
  const auto firsts = hn::And(hn::Iota(integers, 0), hn::Set(integers, -kGroup));
  for (int64_t channel = 0; channel < tap.channels; channel += kLanes) {
    const int64_t count = std::min<int64_t>(kLanes, tap.channels - channel);
    const auto add = [&](int64_t pixel, V(&sums)[kGroup]) HWY_ATTR {
      const V x = Load(tap.x + pixel * tap.x_stride + channel, count);
      const V gradient = Load(tap.gradient + pixel * tap.channels + channel, count);
      GT_UNROLL for (int i = 0; i < kGroup; ++i) {
        const auto inputs = hn::IndicesFromVec(kFloats, hn::Add(firsts, hn::Set(integers, i)));
        sums[i] = hn::MulAdd(kGroup == 1 ? x : hn::TableLookupLanes(x, inputs), gradient, sums[i]);
      }
    };
    V sums[kChains][kGroup];
    GT_UNROLL for (auto& chain : sums) { GT_UNROLL for (V& sum : chain) sum = Zeros(); }
    int64_t pixel = 0;
    for (; pixel + kChains <= tap.pixels; pixel += kChains) {
      GT_UNROLL for (int i = 0; i < kChains; ++i) add(pixel + i, sums[i]);
    }
    for (; pixel < tap.pixels; ++pixel) add(pixel, sums[0]);
    GT_UNROLL for (int i = 0; i < kGroup; ++i) {
      float* const total = tap.sums + i * tap.channels + channel;
      GT_UNROLL for (int chain = 1; chain < kChains; ++chain) sums[0][i] =
          hn::Add(sums[0][i], sums[chain][i]);
      Store(hn::Add(Load(total, count), sums[0][i]), total, count);
    }
  }
}

void AddToTap(const DepthwiseTap& tap) {
  if (tap.group_channels == 1) return AddToGroupedTap<1>(tap);
  if (tap.group_channels == 2) return AddToGroupedTap<2>(tap);
  if (tap.group_channels == 4) return AddToGroupedTap<4>(tap);
  if constexpr (kLanes >= 8) AddToGroupedTap<8>(tap);
}

}  // namespace

DepthwiseKernels MakeDepthwiseKernels() { return {&ConvolveRow, &AddToTap}; }

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
DepthwiseKernels DepthwiseKernelsFor(Isa isa) {
  return GT_VARIANT_FOR_ISA(isa, MakeDepthwiseKernels)();
}
}  // namespace geartrain::cpu
#endif
