#include "backends/cpu/steps/winograd_tiling.h"

#include <algorithm>
#include <vector>

namespace geartrain::cpu {
namespace {

bool CanTransform(const TiledAxis& axis) { return axis.stride == 1 && axis.taps >= 3; }

std::vector<WinogradTiling> Candidates(const ConvShape& shape) {
  WinogradTiling plain;
  std::ranges::transform(shape.axes, plain.axes.end() - shape.axes.size(),
                         [](const ConvAxis& axis) { return TiledAxis{axis}; });
  std::vector<WinogradTiling> all;
  const auto suits_square = [&](int axis) {
    return CanTransform(plain.axes[axis]) && plain.axes[axis].taps == 3;
  };
  for (const WinogradTile tile : {WinogradTile::kSquareOf6, WinogradTile::kSquareOf4}) {
    if (!suits_square(1) || !suits_square(2)) break;
    WinogradTiling& square = all.emplace_back(WinogradTiling{tile, plain.axes, 1, 2});
    square.axes[1].pixels = square.axes[2].pixels = tile == WinogradTile::kSquareOf6 ? 4 : 2;
    square.axes[1].piece_taps = square.axes[2].piece_taps = 3;
  }
  for (int axis = 2; axis >= 0; --axis) {
    for (int64_t taps = 3; CanTransform(plain.axes[axis]) && taps <= 5; ++taps) {
      if (taps > plain.axes[axis].taps) break;
      WinogradTiling& line =
          all.emplace_back(WinogradTiling{WinogradTile::kLineOf8, plain.axes, axis, axis});
      line.axes[axis].pixels = 9 - taps;
      line.axes[axis].piece_taps = taps;
    }
  }
  return all;
}

// In multiplications of a vector, for one tile. The transforms' shares are rough estimates.
double CostOf(const WinogradTiling& tiling, const ConvShape& shape, const Device& device) {
  constexpr double kPerTile = 300;
  const double per_point = tiling.tile == WinogradTile::kLineOf8 ? 9 : 12;
  const int64_t inputs = tiling.pieces() * CeilDiv(shape.channels, device.gemm.lanes);
  const int64_t outputs = CeilDiv(shape.out_channels, device.gemm.lanes);
  return kPerTile + static_cast<double>(tiling.points()) *
                        (static_cast<double>(tiling.pieces() * shape.channels * outputs) +
                         per_point * static_cast<double>(inputs + outputs));
}

}  // namespace

std::optional<WinogradTiling> WinogradTiling::Choose(const ConvShape& shape, const Device& device) {
  // The filter grows up to 4 times, so each thread needs enough tiles to pay for reading it.
  const int64_t least_tiles = std::max(32, 12 * device.threads);
  // A deeper product would need its long sums cut up.
  constexpr int64_t kMostDepth = 8192;
  if (shape.axes.size() > 3 || shape.is_transposed() || shape.groups != 1 ||
      std::min(shape.channels, shape.out_channels) < 16)
    return std::nullopt;
  // The direct method is twice as fast on a bfloat16 image.
  const double direct = shape.flops() / 2 / static_cast<double>(shape.out_channels) *
                        static_cast<double>(CeilDiv(shape.out_channels, device.gemm.lanes)) /
                        (shape.x.dtype == GT_F32 ? 1 : 2);
  double lowest = 0.8 * direct;
  std::optional<WinogradTiling> best;
  for (const WinogradTiling& tiling : Candidates(shape)) {
    const int64_t tiles = shape.batch * tiling.tiles_per_image();
    const double cost = CostOf(tiling, shape, device) * static_cast<double>(tiles);
    if (tiles < least_tiles || tiling.pieces() * shape.channels > kMostDepth || cost >= lowest)
      continue;
    lowest = cost;
    best = tiling;
  }
  return best;
}

}  // namespace geartrain::cpu
