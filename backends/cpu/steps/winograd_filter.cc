#include "backends/cpu/steps/winograd_filter.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {
namespace {

// One number for each of some output channels, so that the loops over them become vector code.
constexpr int64_t kBundle = 8;
using Bundle = std::array<double, kBundle>;
using BundleTile = std::array<Bundle, 36>;
// By result and then by operand.
using Coefficients = std::vector<std::vector<double>>;

// A point is the polynomial of the taps at a place, over a divisor. The last is its highest tap.
constexpr double kPlaces[] = {0, 1, -1, 2, -2, 0.5, -0.5};

std::vector<double> DivisorsOf(int64_t points) {
  if (points == 4) return {1, 2, 2};
  if (points == 6) return {4, -6, -6, 24, 24};
  return {-1, -4.5, -4.5, 90, 90, 1.40625, 1.40625};
}

Coefficients ToPoints(const TiledAxis& axis) {
  Coefficients matrix;
  for (const double divisor : DivisorsOf(axis.points())) {
    const double place = kPlaces[matrix.size()];
    std::vector<double>& row = matrix.emplace_back(1, 1 / divisor);
    while (std::ssize(row) < axis.piece_taps) row.push_back(row.back() * place);
  }
  matrix.emplace_back(axis.piece_taps, 0).back() = 1;
  return matrix;
}

Coefficients ToTaps(const TiledAxis& axis) {
  const std::vector<double> divisors = DivisorsOf(axis.points());
  Coefficients matrix(axis.piece_taps, std::vector<double>(axis.points()));
  for (int64_t point = 0; point < axis.points(); ++point) {
    const auto at = [&](int64_t i) { return i == point ? divisors[i] : 0; };
    const double first = at(0);
    const double last = point + 1 == axis.points() ? 1 : 0;
    const double even = (at(1) + at(2)) / 2;
    const double odd = (at(1) - at(2)) / 2;
    std::vector<double> taps = {first, odd, last};
    if (axis.piece_taps == 4) taps = {first, odd - last, even - first, last};
    if (axis.piece_taps == 5) {
      const double cubic = ((at(3) - at(4)) / 2 - 2 * odd) / 6;
      taps = {first, odd - cubic, even - first - last, cubic, last};
    }
    for (size_t tap = 0; tap < taps.size(); ++tap) matrix[tap][point] = taps[tap];
  }
  return matrix;
}

// Applies the matrix to each of the rows of `from`, and writes them as columns.
void Apply(const Coefficients& matrix, int64_t rows, const BundleTile& from, BundleTile& to) {
  const int64_t cols = std::ssize(matrix[0]);
  for (int64_t result = 0; result < std::ssize(matrix); ++result) {
    for (int64_t row = 0; row < rows; ++row) {
      Bundle sum = {};
      for (int64_t col = 0; col < cols; ++col) {
        const double factor = matrix[result][col];
        for (int64_t i = 0; i < kBundle; ++i) sum[i] += factor * from[row * cols + col][i];
      }
      to[result * rows + row] = sum;
    }
  }
}

// Along each transformed axis, in place.
void Transform(const Coefficients& matrix, WinogradTile tile, BundleTile& values) {
  const bool is_line = tile == WinogradTile::kLineOf8;
  BundleTile across;
  Apply(matrix, is_line ? 1 : std::ssize(matrix[0]), values, across);
  if (is_line) {
    std::copy_n(across.begin(), matrix.size(), values.begin());
  } else {
    Apply(matrix, std::ssize(matrix), across, values);
  }
}

// Turns points that were rounded to float32 back into taps. A tap that is within that rounding of
// zero becomes zero, since a pruned weight must take nothing from a huge pixel.
class Recovery {
 public:
  explicit Recovery(const WinogradTiling& tiling)
      : tile_(tiling.tile),
        points_(tiling.points()),
        matrix_(ToTaps(tiling.axes[tiling.across])),
        sizes_(matrix_) {
    for (std::vector<double>& row : sizes_) {
      for (double& factor : row) factor = std::abs(factor);
    }
  }

  void operator()(BundleTile& values, size_t taps) const {
    BundleTile noise;
    for (int64_t point = 0; point < points_; ++point) {
      for (int64_t i = 0; i < kBundle; ++i)
        noise[point][i] = std::abs(values[point][i]) * 0x1.1p-24;
    }
    Transform(matrix_, tile_, values);
    Transform(sizes_, tile_, noise);
    for (size_t tap = 0; tap < taps; ++tap) {
      for (int64_t i = 0; i < kBundle; ++i) {
        if (std::abs(values[tap][i]) <= noise[tap][i]) values[tap][i] = 0;
      }
    }
  }

 private:
  WinogradTile tile_;
  int64_t points_;
  Coefficients matrix_;
  Coefficients sizes_;
};

}  // namespace

std::string WinogradFilter::key() const {
  std::string key =
      absl::StrCat("cpu winograd ", layout_.depth(), " ", layout_.panels(), " ", layout_.size());
  for (const TiledAxis& axis : tiling_.axes)
    absl::StrAppend(&key, " ", axis.taps, "/", axis.piece_taps, "/", axis.pixels);
  return key;
}

std::vector<std::vector<int64_t>> WinogradFilter::TapsOfPieces() const {
  std::vector<std::vector<int64_t>> pieces = {{0}};
  for (const TiledAxis& axis : tiling_.axes) {
    std::vector<std::vector<int64_t>> longer;
    for (const std::vector<int64_t>& outer_taps : pieces) {
      for (int64_t first = 0; first < axis.taps; first += axis.piece_taps) {
        std::vector<int64_t>& taps = longer.emplace_back();
        for (const int64_t outer : outer_taps) {
          for (int64_t tap = first; tap < first + axis.piece_taps; ++tap)
            taps.push_back(outer >= 0 && tap < axis.taps ? outer * axis.taps + tap : -1);
        }
      }
    }
    pieces = std::move(longer);
  }
  return pieces;
}

void WinogradFilter::Pack(const void* original, void* packed) const {
  const Coefficients matrix = ToPoints(tiling_.axes[tiling_.across]);
  const std::vector<std::vector<int64_t>> pieces = TapsOfPieces();
  const int64_t taps = tiling_.taps();
  const auto weight = [&](int64_t index) {
    if (storage_ == Storage::kFloat) return static_cast<const float*>(original)[index];
    float wide = 0;
    kernels_.widen(storage_, static_cast<const uint16_t*>(original) + index, 1, &wide);
    return wide;
  };
  ParallelRanges(threads_, layout_.panels() * channels_, [&](int64_t first, int64_t last, int) {
    BundleTile values;
    for (int64_t task = first; task < last; ++task) {
      const int64_t panel = task / channels_;
      const int64_t channel = task % channels_;
      const int64_t width = layout_.width(panel);
      for (int64_t piece = 0; piece < std::ssize(pieces); ++piece) {
        for (int64_t col = 0; col < width; col += kBundle) {
          const int64_t count = std::min(kBundle, layout_.cols(panel) - col);
          const int64_t start = ((layout_.first_col(panel) + col) * channels_ + channel) * taps;
          for (size_t i = 0; i < pieces[piece].size(); ++i) {
            values[i] = {};
            for (int64_t out = 0; pieces[piece][i] >= 0 && out < count; ++out)
              values[i][out] = weight(start + out * channels_ * taps + pieces[piece][i]);
          }
          Transform(matrix, tiling_.tile, values);
          float* to = static_cast<float*>(packed) + offset(panel, 0) +
                      (piece * channels_ + channel) * width + col;
          for (int64_t point = 0; point < tiling_.points(); ++point, to += layout_.depth() * width)
            std::copy_n(values[point].begin(), std::min(kBundle, width - col), to);
        }
      }
    }
  });
}

void WinogradFilter::Recover(const float* packed, float* filter) const {
  const Recovery recover(tiling_);
  const std::vector<std::vector<int64_t>> pieces = TapsOfPieces();
  const int64_t taps = tiling_.taps();
  ParallelRanges(
      threads_, layout_.panels() * layout_.depth(), [&](int64_t first, int64_t last, int) {
        BundleTile values = {};
        for (int64_t task = first; task < last; ++task) {
          const int64_t panel = task / layout_.depth();
          const int64_t row = task % layout_.depth();
          const int64_t width = layout_.width(panel);
          const std::vector<int64_t>& piece = pieces[row / channels_];
          for (int64_t col = 0; col < layout_.cols(panel); col += kBundle) {
            const int64_t count = std::min(kBundle, layout_.cols(panel) - col);
            const float* from = packed + offset(panel, 0) + row * width + col;
            for (int64_t point = 0; point < tiling_.points();
                 ++point, from += layout_.depth() * width)
              std::copy_n(from, count, values[point].begin());
            recover(values, piece.size());
            float* to =
                filter + ((layout_.first_col(panel) + col) * channels_ + row % channels_) * taps;
            for (size_t i = 0; i < piece.size(); ++i) {
              for (int64_t out = 0; piece[i] >= 0 && out < count; ++out)
                to[out * channels_ * taps + piece[i]] = static_cast<float>(values[i][out]);
            }
          }
        }
      });
}

}  // namespace geartrain::cpu
