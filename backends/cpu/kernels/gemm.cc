// The register tile of every matrix product and dense convolution.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <type_traits>
#include <utility>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/gemm.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

// 24 accumulators of 32 registers, or 12 of 16, leave room for a row of B and one element of A.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kRegisters / 8;
constexpr int64_t kLineBytes = 64;
constexpr int64_t kLineFloats = kLineBytes / sizeof(float);

// Spreads the requests for upcoming memory evenly over a block's arithmetic. Streams in different
// pages keep more of them in flight than one does.
struct Prefetcher {
  uintptr_t next;
  int64_t step;
  int64_t stream_bytes;

  template <int kStreams>
  HWY_INLINE void Advance() {
    GT_UNROLL for (int i = 0; i < kStreams; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): may run past the end of its array.
      __builtin_prefetch(reinterpret_cast<const void*>(next + i * stream_bytes), 0, 2);
    }
    next += step;
  }
};

template <typename Stored>
HWY_INLINE V LoadWidened(const Stored* from) {
  if constexpr (std::is_same_v<Stored, float>) {
    return Load(from);
  } else {
    return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<Stored, Floats>(), from));
  }
}

template <typename Stored, int kRows, int kVectors, int kStreams, bool kStrided>
void MultiplyTile(const GemmBlock& block, int64_t first_row, Prefetcher* shared_prefetcher) {
  const int64_t last_count = block.cols - (kVectors - 1) * kLanes;
  const auto count = [&](int vector)
                         HWY_ATTR { return vector == kVectors - 1 ? last_count : kLanes; };
  const int64_t c_stride = block.c_stride;
  float* const c = block.c + first_row * c_stride;
  const int64_t addend_stride = block.addend_stride;
  const float* const addend = block.addend ? block.addend + first_row * addend_stride : nullptr;

  V sums[kRows][kVectors];
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    GT_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = Zeros();
      __builtin_prefetch(c + r * c_stride + v * kLanes, 1, 3);
    }
  }
  if (addend) {
    GT_UNROLL for (int r = 0; r < kRows; ++r) {
      GT_UNROLL for (int v = 0; v < kVectors; ++v) {
        __builtin_prefetch(addend + r * addend_stride + v * kLanes, 0, 2);
      }
    }
  }

  Prefetcher prefetcher = *shared_prefetcher;
  const auto* b = static_cast<const Stored*>(block.b);
  const int64_t step = kStrided ? block.a_step : 1;
  const int64_t run_end = block.run_length * step;
  for (int64_t run = 0; run < block.runs; ++run) {
    const float* a[kRows];
    GT_UNROLL for (int r = 0; r < kRows; ++r) {
      a[r] = block.a + block.row_offsets[first_row + r] + block.run_offsets[run];
    }
    for (int64_t k = 0; k != run_end; k += step, b += kVectors * kLanes) {
      // The tiles that follow read the next line, and the hardware does not see that coming.
      if constexpr (kStrided) __builtin_prefetch(a[kRows - 1] + k + kLineFloats, 0, 2);
      V b_row[kVectors];
      GT_UNROLL for (int v = 0; v < kVectors; ++v) b_row[v] = LoadWidened(b + v * kLanes);
      prefetcher.Advance<kStreams>();
      GT_UNROLL for (int r = 0; r < kRows; ++r) {
        const V element = Splat(a[r][k]);
        GT_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = hn::MulAdd(element, b_row[v], sums[r][v]);
        }
      }
    }
  }
  shared_prefetcher->next = prefetcher.next;

  // Sums that started from C or the bias would round every term to the size of that.
  if (block.accumulate) {
    GT_UNROLL for (int r = 0; r < kRows; ++r) {
      GT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Add(sums[r][v], Load(c + r * c_stride + v * kLanes, count(v)));
      }
    }
  }
  if (block.bias) {
    GT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const V bias = Load(block.bias + v * kLanes, count(v));
      GT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = hn::Add(sums[r][v], bias);
    }
  }

  if (addend) {
    GT_UNROLL for (int r = 0; r < kRows; ++r) {
      GT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::Add(sums[r][v], Load(addend + r * addend_stride + v * kLanes, count(v)));
      }
    }
  }
  if (const Clamp clamp = block.clamp; clamp.enabled) {
    GT_UNROLL for (int r = 0; r < kRows; ++r) {
      GT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = Clamped(sums[r][v], clamp.low, clamp.high);
      }
    }
  }
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    GT_UNROLL for (int v = 0; v < kVectors; ++v) {
      Store(sums[r][v], c + r * c_stride + v * kLanes, count(v));
    }
  }
}

using TileFunction = void (*)(const GemmBlock&, int64_t, Prefetcher*);

// Indexed by (vectors - 1) * kTileRows + rows - 1.
template <typename Stored, int kStreams, bool kStrided, int... kIndex>
constexpr std::array<TileFunction, sizeof...(kIndex)> TileTable(
    std::integer_sequence<int, kIndex...> /*indices*/) {
  return {
      &MultiplyTile<Stored, kIndex % kTileRows + 1, kIndex / kTileRows + 1, kStreams, kStrided>...};
}

template <typename Stored, int kStreams, bool kStrided = false>
void MultiplyTiles(const GemmBlock& block, int64_t tiles) {
  static constexpr auto kTable = TileTable<Stored, kStreams, kStrided>(
      std::make_integer_sequence<int, kTileRows * kTileVectors>());
  const TileFunction* by_rows = kTable.data() + (block.cols - 1) / kLanes * kTileRows;
  const int64_t steps = tiles * block.runs * block.run_length;
  const int64_t stream_bytes = block.upcoming_bytes / kStreams;
  Prefetcher prefetcher = {reinterpret_cast<uintptr_t>(block.upcoming ? block.upcoming : block.b),
                           std::min(kLineBytes, (stream_bytes + steps - 1) / steps), stream_bytes};
  // Tiles of nearly equal height, since a last tile of one or two rows would wait on its loads.
  const int64_t height = block.rows / tiles;
  const int64_t taller = block.rows % tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = height + (tile < taller ? 1 : 0);
    by_rows[rows - 1](block, row, &prefetcher);
    row += rows;
  }
}

void MultiplyChain(const GemmBlock& block) {
  // A tile reads this many cache lines of B per step. With few rows, that many must be requested.
  constexpr int kMany = std::max<int>(kTileVectors * kLanes / kLineFloats, 1);
  const int64_t tiles = (block.rows + kTileRows - 1) / kTileRows;
  if (block.storage == Storage::kHalf) return MultiplyTiles<hwy::float16_t, kMany>(block, tiles);
  if (block.storage == Storage::kBrainFloat)
    return MultiplyTiles<hwy::bfloat16_t, kMany>(block, tiles);
  if (block.a_step != 1) return MultiplyTiles<float, 1, true>(block, tiles);
  if (block.upcoming_bytes <= tiles * block.runs * block.run_length * kLineBytes)
    return MultiplyTiles<float, 1>(block, tiles);
  if (tiles > 1) return MultiplyTiles<float, (kMany + 1) / 2>(block, tiles);
  MultiplyTiles<float, kMany>(block, tiles);
}

// The rounding error of a sum grows with the terms that are added one after another. So a deep
// block is cut into chains of whole runs, or of parts of one, whose sums meet in C.
void Multiply(const GemmBlock& block) {
  const int64_t depth = block.runs * block.run_length;
  // Short chains cost about 3%, which only a product deeper than most layers repays.
  const int64_t longest = std::max(depth, block.whole_depth) > 4096 ? 256 : 1024;
  if (depth <= longest) return MultiplyChain(block);
  const auto evenly = [](int64_t count, int64_t most) HWY_ATTR {
    const int64_t parts = (count + most - 1) / most;
    return (count + parts - 1) / parts;
  };
  const int64_t length = evenly(block.run_length, longest);
  const int64_t runs = evenly(block.runs, std::max<int64_t>(longest / block.run_length, 1));
  const int64_t row_bytes =
      (block.cols + kLanes - 1) / kLanes * kLanes * (block.storage == Storage::kFloat ? 4 : 2);
  const int64_t upcoming_per_row = block.upcoming_bytes / depth;
  GemmBlock chain = block;
  for (int64_t run = 0, done = 0; run < block.runs; run += runs) {
    for (int64_t start = 0; start < block.run_length; start += length) {
      chain.a = block.a + start * block.a_step;
      chain.run_offsets = block.run_offsets + run;
      chain.runs = std::min(runs, block.runs - run);
      chain.run_length = std::min(length, block.run_length - start);
      chain.b = static_cast<const std::byte*>(block.b) + done * row_bytes;
      chain.accumulate = block.accumulate || done > 0;
      if (block.upcoming != nullptr)
        chain.upcoming = static_cast<const std::byte*>(block.upcoming) + done * upcoming_per_row;
      chain.upcoming_bytes = chain.runs * chain.run_length * upcoming_per_row;
      done += chain.runs * chain.run_length;
      chain.bias = done == depth ? block.bias : nullptr;
      chain.addend = done == depth ? block.addend : nullptr;
      chain.clamp.enabled = done == depth && block.clamp.enabled;
      MultiplyChain(chain);
    }
  }
}

void Widen(Storage storage, const void* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kLanes) {
    Store(storage == Storage::kHalf ? LoadWidened(static_cast<const hwy::float16_t*>(from) + i)
                                    : LoadWidened(static_cast<const hwy::bfloat16_t*>(from) + i),
          to + i);
  }
}

HWY_INLINE void Transpose(V (&square)[kLanes]) {
  GT_UNROLL for (int64_t stage = 1; stage < kLanes; stage *= 2) {
    V mixed[kLanes];
    GT_UNROLL for (int64_t i = 0; i < kLanes / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(kFloats, square[i], square[i + kLanes / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(kFloats, square[i], square[i + kLanes / 2]);
    }
    GT_UNROLL for (int64_t i = 0; i < kLanes; ++i) square[i] = mixed[i];
  }
}

void PackPanel(const Tile& matrix, int64_t depth, int64_t cols, float* panel) {
  const auto* from = static_cast<const float*>(matrix.data);
  const int64_t row_stride = matrix.row_stride;
  const int64_t col_stride = matrix.col_stride;
  const int64_t width = (cols + kLanes - 1) / kLanes * kLanes;
  if (col_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      ForEachVector(cols, [&](int64_t col, int64_t count) HWY_ATTR {
        Store(Load(from + k * row_stride + col, count), panel + k * width + col);
      });
    }
    return;
  }
  const int64_t transposed_depth = row_stride == 1 ? depth / kLanes * kLanes : 0;
  for (int64_t col = 0; col < cols; col += kLanes) {
    for (int64_t k = 0; k < transposed_depth; k += kLanes) {
      V square[kLanes];
      GT_UNROLL for (int64_t i = 0; i < kLanes; ++i) {
        square[i] = col + i < cols ? Load(from + (col + i) * col_stride + k) : Zeros();
      }
      Transpose(square);
      GT_UNROLL for (int64_t i = 0; i < kLanes; ++i) {
        Store(square[i], panel + (k + i) * width + col);
      }
    }
  }
  // The inner loop takes the shorter stride.
  const auto copy = [&](int64_t k, int64_t col) HWY_ATTR {
    panel[k * width + col] = col < cols ? from[k * row_stride + col * col_stride] : 0.0f;
  };
  if (std::abs(col_stride) < std::abs(row_stride)) {
    for (int64_t k = transposed_depth; k < depth; ++k) {
      for (int64_t col = 0; col < width; ++col) copy(k, col);
    }
    return;
  }
  for (int64_t first = transposed_depth; first < depth; first += kLineFloats) {
    const int64_t last = std::min(depth, first + kLineFloats);
    for (int64_t col = 0; col < width; ++col) {
      for (int64_t k = first; k < last; ++k) copy(k, col);
    }
  }
}

}  // namespace

GemmKernels MakeGemmKernels() {
  return {kLanes, kTileRows, kTileVectors * kLanes, &Multiply, &PackPanel, &Widen};
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
GemmKernels GemmKernelsFor(Isa isa) { return GT_CALL_FOR_ISA(isa, GemmKernels, MakeGemmKernels); }
}  // namespace geartrain::cpu
#endif
