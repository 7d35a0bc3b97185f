#include "plugins/quantize/rounding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <limits>
#include <vector>

#include "Eigen/Core"
#include "geartrain/kit/quantized.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::quantize {
namespace {

using Floats = Eigen::Map<Eigen::ArrayXf>;
using ConstFloats = Eigen::Map<const Eigen::ArrayXf>;

// Adding this leaves a small number no bits for a fraction. The baseline processor has no
// instruction that rounds.
constexpr float kNoFraction = 0x1.8p23F;

template <typename Numbers>
auto Nearest(const Numbers& numbers, float low, float high) {
  return (numbers.max(low).min(high) + kNoFraction) - kNoFraction;
}

// The bfloat16 number that lies so many places above the least that is at least `positive`.
float BfloatAbove(float positive, uint32_t places = 0) {
  return std::bit_cast<float>((((std::bit_cast<uint32_t>(positive) + 0xFFFF) >> 16) + places)
                              << 16);
}

float LargestHalfChunkNorm(const Floats& numbers) {
  float largest = 0;
  for (Eigen::Index first = 0; first < numbers.size(); first += kQuantizedChunk) {
    Eigen::Array4f sums = Eigen::Array4f::Zero();
    for (Eigen::Index i = 0; i < kQuantizedChunk; i += 4)
      sums += numbers.segment<4>(first + i).square();
    largest = std::max({largest, sums[0] + sums[1], sums[2] + sums[3]});
  }
  return std::sqrt(largest);
}

// Each of these two writes a group's steps from the middle code, and gives its scale.
float RoundToInt8(const ConstFloats& weights, bool limits_norm, Floats steps) {
  constexpr float kMost = MiddleCode(8) - 1;
  const float peak = std::max(weights.abs().maxCoeff(), std::numeric_limits<float>::min());
  float share = 1 / kMost;
  if (limits_norm) {
    steps = weights / peak;
    share = std::max(share, LargestHalfChunkNorm(steps) / kBestHalfChunkNorm);
  }
  // Rounding may raise the norm a little.
  for (uint32_t places = 0;; ++places) {
    const float scale =
        BfloatAbove(std::max(peak * share, std::numeric_limits<float>::min()), places);
    steps = Nearest(weights / scale, -kMost, kMost);
    if (!limits_norm || LargestHalfChunkNorm(steps) <= kBestHalfChunkNorm) return scale;
  }
}

// With so few codes it pays to try several ranges, and to fit the scale to the codes of each.
float RoundToInt4(const ConstFloats& weights, const float* importance, Floats steps) {
  constexpr float kMiddle = MiddleCode(4);
  // There is one more code below the middle than above, so the largest weight is put on that side.
  const float high = weights.maxCoeff();
  const float low = weights.minCoeff();
  const float peak = high > -low ? high : low;
  float scale = 0;
  if (peak != 0) {
    // A lane for each range, so that nothing is summed across a vector. The last only fills one.
    using Ranges = Eigen::Array<float, 12, 1>;
    const Ranges reaches(6.5F, 6.75F, 7.0F, 7.25F, 7.5F, 7.75F, 8.0F, 8.25F, 8.5F, 8.75F, 9.0F,
                         9.0F);
    Ranges overlap = Ranges::Zero();
    Ranges energy = Ranges::Zero();
    steps = weights / -peak;
    for (Eigen::Index i = 0; i < steps.size(); ++i) {
      const Ranges tried = Nearest(reaches * steps[i], -kMiddle, kMiddle - 1);
      const Ranges weighed = tried * importance[i];
      overlap += weighed * steps[i];
      energy += weighed * tried;
    }
    // The squared error is the weights' own sum of squares, less this.
    const Ranges fitted = overlap / energy;
    const Ranges kept = fitted * overlap;
    const float best = fitted[std::ranges::max_element(kept) - kept.begin()];
    scale = static_cast<float>(Eigen::bfloat16(best * -peak));
  }
  if (scale == 0) {
    steps.setZero();
  } else {
    steps = Nearest(weights / scale, -kMiddle, kMiddle - 1);
  }
  return scale;
}

}  // namespace

RowRounder::RowRounder(const Layer& layer, const std::vector<float>& importance)
    : bits_(layer.format.bits),
      channels_(layer.channels),
      taps_(layer.taps),
      is_multiplied_(!layer.products().empty()),
      tap_length_((channels_ + kQuantizedChunk - 1) / kQuantizedChunk * kQuantizedChunk),
      group_length_(tap_length_ * taps_ / layer.groups()),
      arranged_(tap_length_ * taps_),
      steps_(arranged_.size()),
      importance_(arranged_.size(), 1),
      scales_(layer.groups()),
      lost_(layer.depth()) {
  if (bits_ != 4 || importance.empty()) return;
  // The samples may have missed what excites a channel, so none counts for nothing.
  constexpr float kLeastShare = 0.02F;
  for (int64_t first = 0; first < channels_; first += group_length_) {
    const ConstFloats given(&importance[first], group_length_);
    const float most = given.maxCoeff();
    if (most == 0) continue;
    Floats weighed(&importance_[first], group_length_);
    weighed = given / most;
    weighed += kLeastShare * weighed.mean();
  }
}

void RowRounder::Round(const float* row) {
  if (taps_ == 1) std::copy_n(row, channels_, arranged_.data());
  for (int64_t tap = 0; taps_ > 1 && tap < taps_; ++tap) {
    for (int64_t channel = 0; channel < channels_; ++channel)
      arranged_[tap * tap_length_ + channel] = row[channel * taps_ + tap];
  }
  for (int64_t group = 0; group < std::ssize(scales_); ++group) {
    const int64_t first = group * group_length_;
    const ConstFloats weights(&arranged_[first], group_length_);
    const Floats steps(&steps_[first], group_length_);
    scales_[group] = bits_ == 8 ? RoundToInt8(weights, is_multiplied_, steps)
                                : RoundToInt4(weights, &importance_[first], steps);
  }
}

void RowRounder::Store(uint8_t* __restrict codes, uint16_t* scales) const {
  std::ranges::transform(scales_, scales,
                         [](float scale) { return std::bit_cast<uint32_t>(scale) >> 16; });
  const int middle = MiddleCode(bits_);
  const auto code = [&](int64_t place) { return static_cast<int>(steps_[place]) + middle; };
  if (bits_ == 4) {
    for (int64_t i = 0; i < channels_ / 2; ++i) codes[i] = code(2 * i) | code(2 * i + 1) << 4;
    return;
  }
  for (int64_t tap = 0; tap < taps_; ++tap) {
    for (int64_t channel = 0; channel < channels_; ++channel)
      codes[channel * taps_ + tap] = code(tap * tap_length_ + channel);
  }
}

const std::vector<float>& RowRounder::Lost() {
  const int64_t run = channels_ / std::ssize(scales_);
  for (int64_t tap = 0; tap < taps_; ++tap) {
    for (int64_t first = 0; first < channels_; first += run) {
      const float scale = scales_[first / run];
      for (int64_t channel = first; channel < first + run; ++channel) {
        const int64_t place = tap * tap_length_ + channel;
        lost_[channel * taps_ + tap] = arranged_[place] - steps_[place] * scale;
      }
    }
  }
  return lost_;
}

absl::StatusOr<std::optional<Rounded>> Round(const Layer& layer) {
  const int64_t depth = layer.depth();
  const int64_t row_bytes = depth * layer.format.bits / 8;
  Rounded rounded;
  void* codes = nullptr;
  void* scales = nullptr;
  GT_RETURN_IF_ERROR(sdk::Buffer::Create(layer.rows * row_bytes, &rounded.codes, &codes));
  GT_RETURN_IF_ERROR(sdk::Buffer::Create(layer.rows * layer.groups() * sizeof(uint16_t),
                                         &rounded.scales, &scales));
  std::vector<float> means;
  for (const float mean : layer.activity.mean) means.insert(means.end(), layer.taps, mean);

  RowRounder rounder(layer, layer.activity.mean_square);
  bool is_finite = true;
  GT_RETURN_IF_ERROR(layer.VisitRows([&](int64_t first, const std::vector<float>& piece) {
    is_finite = is_finite && (ConstFloats(piece.data(), std::ssize(piece)) * 0).sum() == 0;
    for (int64_t i = 0; is_finite && i < std::ssize(piece) / depth; ++i) {
      rounder.Round(&piece[i * depth]);
      rounder.Store(static_cast<uint8_t*>(codes) + (first + i) * row_bytes,
                    static_cast<uint16_t*>(scales) + (first + i) * layer.groups());
      if (means.empty()) continue;
      rounded.shortfall.push_back(
          (ConstFloats(rounder.Lost().data(), depth) * ConstFloats(means.data(), depth)).sum());
    }
    return absl::OkStatus();
  }));
  return is_finite ? std::optional(rounded) : std::nullopt;
}

}  // namespace geartrain::quantize
