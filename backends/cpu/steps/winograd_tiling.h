// How Winograd's method cuts a convolution into tiles, and whether that pays.
#ifndef BACKENDS_CPU_STEPS_WINOGRAD_TILING_H_
#define BACKENDS_CPU_STEPS_WINOGRAD_TILING_H_

#include <array>
#include <cstdint>
#include <optional>

#include "backends/cpu/device.h"
#include "backends/cpu/steps/conv_shape.h"

namespace geartrain::cpu {

// An axis is *transformed* if a tile has several pixels along it. A dilated one is so many plain
// ones, interleaved. Its taps are cut into *pieces*, which the products add up as they do channels.
// Along any other axis, each tap is a piece.
struct TiledAxis : ConvAxis {
  int64_t points() const { return pixels + piece_taps - 1; }
  int64_t pieces() const { return CeilDiv(taps, piece_taps); }
  int64_t interleaved() const { return pixels > 1 ? dilation : 1; }
  int64_t tiles() const { return CeilDiv(out, pixels * interleaved()) * interleaved(); }

  int64_t pixels = 1;
  int64_t piece_taps = 1;
};

struct WinogradTiling {
  // Empty where the direct method is about as fast.
  static std::optional<WinogradTiling> Choose(const ConvShape& shape, const Device& device);

  int64_t points() const { return axes[0].points() * axes[1].points() * axes[2].points(); }
  int64_t pieces() const { return axes[0].pieces() * axes[1].pieces() * axes[2].pieces(); }
  int64_t pixels() const { return axes[0].pixels * axes[1].pixels * axes[2].pixels; }
  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  int64_t tiles_per_image() const { return axes[0].tiles() * axes[1].tiles() * axes[2].tiles(); }

  WinogradTile tile = WinogradTile::kLineOf8;
  // A convolution with fewer has leading axes of one pixel.
  std::array<TiledAxis, 3> axes;
  // The axes of a tile's rows and columns. A line has one row.
  int down = 0;
  int across = 0;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_WINOGRAD_TILING_H_
