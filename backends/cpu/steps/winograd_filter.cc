#include "backends/cpu/steps/winograd_filter.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {
namespace {

using Line = std::array<double, 6>;
using Taps = std::array<double, 3>;

[[gnu::always_inline]] inline Line ToPoints(int64_t side, const Taps& g) {
  const double at_1 = g[0] + g[1] + g[2];
  const double at_minus_1 = g[0] - g[1] + g[2];
  if (side == 4) return {g[0], at_1 / 2, at_minus_1 / 2, g[2]};
  constexpr double kSixth = 1.0 / 6;
  const double even = g[0] / 4 + g[2];
  return {g[0] / 4,
          -kSixth * at_1,
          -kSixth * at_minus_1,
          kSixth * (even + g[1] / 2),
          kSixth * (even - g[1] / 2),
          g[2]};
}

Taps ToTaps(int64_t side, const Line& u) {
  return side == 4 ? Taps{u[0], u[1] - u[2], u[3]} : Taps{4 * u[0], 3 * (u[2] - u[1]), u[5]};
}

}  // namespace

std::string WinogradFilter::key() const {
  return absl::StrCat("cpu winograd ", side_, " ", layout_.depth(), " ", layout_.panels(), " ",
                      layout_.size());
}

void WinogradFilter::Pack(const void* original, void* packed) const {
  const int64_t channels = layout_.depth();
  ParallelFor(threads_, layout_.panels(), [&](int64_t panel, int /*thread*/) {
    const int64_t width = layout_.width(panel);
    const int64_t cols = layout_.cols(panel);
    float* to = static_cast<float*>(packed) + offset(panel, 0);
    // The points lie far apart, so a row of each is collected first.
    std::array<std::array<float, 64>, 36> rows = {};
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t out = 0; out < cols; ++out) {
        const int64_t first = ((layout_.first_col(panel) + out) * channels + channel) * 9;
        std::array<float, 9> g;
        if (storage_ == Storage::kFloat) {
          std::copy_n(static_cast<const float*>(original) + first, g.size(), g.begin());
        } else {
          kernels_.widen(storage_, static_cast<const uint16_t*>(original) + first, g.size(),
                         g.data());
        }
        const std::array across = {ToPoints(side_, {g[0], g[1], g[2]}),
                                   ToPoints(side_, {g[3], g[4], g[5]}),
                                   ToPoints(side_, {g[6], g[7], g[8]})};
        for (int64_t col = 0; col < side_; ++col) {
          const Line down = ToPoints(side_, {across[0][col], across[1][col], across[2][col]});
          for (int64_t row = 0; row < side_; ++row)
            rows[row * side_ + col][out] = static_cast<float>(down[row]);
        }
      }
      for (int64_t point = 0; point < points(); ++point)
        std::copy_n(rows[point].begin(), width, to + (point * channels + channel) * width);
    }
  });
}

void WinogradFilter::Recover(const float* packed, float* filter) const {
  const int64_t channels = layout_.depth();
  ParallelFor(threads_, layout_.cols(), [&](int64_t out, int /*thread*/) {
    const int64_t panel = layout_.PanelOf(out);
    const int64_t width = layout_.width(panel);
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float* u = packed + offset(panel, 0) + channel * width + out - layout_.first_col(panel);
      std::array<Line, 3> across = {};
      for (int64_t col = 0; col < side_; ++col) {
        Line down = {};
        for (int64_t row = 0; row < side_; ++row)
          down[row] = u[(row * side_ + col) * channels * width];
        const Taps taps = ToTaps(side_, down);
        for (size_t row = 0; row < taps.size(); ++row) across[row][col] = taps[row];
      }
      float* g = filter + (out * channels + channel) * 9;
      for (const Line& line : across) {
        for (const double tap : ToTaps(side_, line)) *g++ = static_cast<float>(tap);
      }
    }
  });
}

}  // namespace geartrain::cpu
