// Copies tiles of any strides, moving elements as integers of their size.
#include <algorithm>
#include <cstdint>
#include <utility>

#include "backends/cpu/kernels/targets.h"
#include "backends/cpu/kernels/typed.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/copies.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

template <typename Bits>
void CopyRuns(const Tile& from, const Tile& to, int64_t rows, int64_t cols) {
  for (int64_t row = 0; row < rows; ++row) {
    const Bits* source = RowOf<Bits>(from, row);
    Bits* target = RowOf<Bits>(to, row);
    if (from.col_stride == 0) {
      const auto splat = hn::Set(Tag<Bits>(), *source);
      ForEachVectorOf<Bits>(
          cols, [&](int64_t i, int64_t count) HWY_ATTR { StoreLanes(splat, target + i, count); });
    } else {
      ForEachVectorOf<Bits>(cols, [&](int64_t i, int64_t count) HWY_ATTR {
        StoreLanes(LoadLanes(source + i, count), target + i, count);
      });
    }
  }
}

// The source's columns are runs, and the target's rows. The last squares overlap those before.
template <typename Bits>
void CopySquares(const Tile& from, const Tile& to, int64_t rows, int64_t cols) {
  constexpr int64_t kSide = kLanesOf<Bits>;
  const int64_t height = std::min(rows, kSide);
  const int64_t width = std::min(cols, kSide);
  for (int64_t next_row = 0; next_row < rows; next_row += kSide) {
    for (int64_t next_col = 0; next_col < cols; next_col += kSide) {
      const int64_t row = std::min(next_row, rows - height);
      const int64_t col = std::min(next_col, cols - width);
      const Bits* source = RowOf<Bits>(from, row) + col * from.col_stride;
      hn::Vec<Tag<Bits>> square[kSide];
      GT_UNROLL for (int64_t i = 0; i < kSide; ++i) {
        square[i] = LoadLanes(source + std::min(i, width - 1) * from.col_stride, height);
      }
      Transpose(square);
      GT_UNROLL for (int64_t i = 0; i < kSide; ++i) {
        if (i < height) StoreLanes(square[i], RowOf<Bits>(to, row + i) + col, width);
      }
    }
  }
}

// A step that the compiler knows gets vector code. 0 stands for those of the tiles.
template <typename Bits, int64_t kStep = 0>
void CopyElements(const Tile& from, const Tile& to, int64_t rows, int64_t cols) {
  const int64_t from_step = kStep != 0 ? kStep : from.col_stride;
  const int64_t to_step = kStep != 0 ? 1 : to.col_stride;
  for (int64_t row = 0; row < rows; ++row) {
    const Bits* source = RowOf<Bits>(from, row);
    Bits* target = RowOf<Bits>(to, row);
    GT_INDEPENDENT for (int64_t col = 0; col < cols; ++col) {
      target[col * to_step] = source[col * from_step];
    }
  }
}

template <typename Bits>
void Copy(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  constexpr int64_t kShortRow = 4;
  Tile from = args[0];
  Tile to = out;
  if ((cols < kShortRow && rows > cols) || (to.col_stride != 1 && to.row_stride == 1 && rows > 1)) {
    std::swap(rows, cols);
    std::swap(from.row_stride, from.col_stride);
    std::swap(to.row_stride, to.col_stride);
  }
  if (to.col_stride != 1) return CopyElements<Bits>(from, to, rows, cols);
  if (from.col_stride == 0 || from.col_stride == 1) return CopyRuns<Bits>(from, to, rows, cols);
  if constexpr (sizeof(Bits) >= 4) {
    if (from.row_stride == 1 && 3 * std::min(rows, cols) >= kLanesOf<Bits>)
      return CopySquares<Bits>(from, to, rows, cols);
    if (from.col_stride == -1) return CopyElements<Bits, -1>(from, to, rows, cols);
    if (from.col_stride == 2) return CopyElements<Bits, 2>(from, to, rows, cols);
  }
  CopyElements<Bits>(from, to, rows, cols);
}

}  // namespace

TileKernel CopyKernel(int64_t element_bytes) {
  if (element_bytes == 1) return &Copy<uint8_t>;
  if (element_bytes == 2) return &Copy<uint16_t>;
  if (element_bytes == 4) return &Copy<uint32_t>;
  return element_bytes == 8 ? &Copy<uint64_t> : nullptr;
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
TileKernel CopyKernelFor(Isa isa, int64_t element_bytes) {
  return GT_VARIANT_FOR_ISA(isa, CopyKernel)(element_bytes);
}
}  // namespace geartrain::cpu
#endif
