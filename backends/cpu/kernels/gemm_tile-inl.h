// The register tile of every matrix product and dense convolution. Highway includes this file once
// for each instruction set.
//
// `Terms` says what one step along the depth takes: kCount elements of type Left from each row of
// A, and a row of B whose elements have the type Right.
#if defined(BACKENDS_CPU_KERNELS_GEMM_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKENDS_CPU_KERNELS_GEMM_TILE_INL_H_
#undef BACKENDS_CPU_KERNELS_GEMM_TILE_INL_H_
#else
#define BACKENDS_CPU_KERNELS_GEMM_TILE_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {

// 24 accumulators of 32 registers, or 12 of 16, leave room for a row of B and one element of A.
inline constexpr int kTileRows = 6;
inline constexpr int kTileVectors = kRegisters / 8;
inline constexpr int64_t kLineBytes = 64;
inline constexpr int64_t kLineFloats = kLineBytes / sizeof(float);
// A tile reads this many cache lines of B per step. With few rows, that many must be requested.
inline constexpr int kLinesPerStep = std::max<int>(kTileVectors * kLanes / kLineFloats, 1);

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

// In place of a number of streams: B is requested just ahead of where it is read.
inline constexpr int kJustAhead = 0;
// Likewise: one request for every kRound steps. A narrow tile has so little arithmetic in a step
// that the processor would otherwise not decode it fast enough.
inline constexpr int kOncePerRound = -1;
inline constexpr int64_t kRound = 4;
// The same requests, for a tile that SumInFours computes.
inline constexpr int kInFours = -2;

template <int64_t kBytes>
HWY_INLINE void FetchJustAhead(const void* b) {
  constexpr int64_t kDistance = 1024;
  GT_UNROLL for (int64_t line = 0; line < kBytes; line += kLineBytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): may run past the end of its array.
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(b) + kDistance + line), 0, 0);
  }
}

// Two vectors of bfloat16 are widened with one instruction each, if one takes the even columns and
// the other the odd ones.
template <typename Terms>
inline constexpr bool kSplitsColumns =
    Terms::kCount == 1 && std::is_same_v<typename Terms::Right, hwy::bfloat16_t>;

template <typename Terms, int kVectors>
HWY_INLINE void LoadRow(const typename Terms::Right* b, V (&row)[kVectors]) {
  constexpr int kSplit = kSplitsColumns<Terms> ? kVectors / 2 * 2 : 0;
  const hn::RebindToUnsigned<Floats> words;
  GT_UNROLL for (int v = 0; v < kSplit; v += 2) {
    const auto pairs =
        hn::BitCast(words, hn::LoadU(hn::Repartition<uint16_t, Floats>(),
                                     reinterpret_cast<const uint16_t*>(b + v * kLanes)));
    row[v] = hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs));
    row[v + 1] = hn::BitCast(kFloats, hn::And(pairs, hn::Set(words, 0xFFFF0000)));
  }
  GT_UNROLL for (int v = kSplit; v < kVectors; ++v) row[v] = Terms::LoadRight(b + v * kLanes);
}

template <typename Terms, int kVectors>
HWY_INLINE void PutColumnsInOrder(V (&sums)[kVectors]) {
  if constexpr (kSplitsColumns<Terms>) {
    GT_UNROLL for (int v = 0; v + 1 < kVectors; v += 2) {
      const V even = sums[v];
      sums[v] = hn::InterleaveWholeLower(kFloats, even, sums[v + 1]);
      sums[v + 1] = hn::InterleaveWholeUpper(kFloats, even, sums[v + 1]);
    }
  }
}

// A tile of one vector would wait on its loads, one for each multiplication. Here each load of A
// brings four terms, and the lanes of a column hold the sums of one term each.
template <int kRows>
HWY_INLINE void SumInFours(const GemmBlock& block, int64_t first_row, Prefetcher& prefetcher,
                           V (&sums)[kRows][1]) {
  const auto lower = [](V a, V b) HWY_ATTR { return hn::InterleaveLower(kFloats, a, b); };
  const auto upper = [](V a, V b) HWY_ATTR { return hn::InterleaveUpper(kFloats, a, b); };
  // In each block of four lanes, parts[r][j] is for that block's column j.
  V parts[kRows][4];
  GT_UNROLL for (int r = 0; r < kRows; ++r) { GT_UNROLL for (V& part : parts[r]) part = Zeros(); }
  const auto* b = static_cast<const float*>(block.b);
  for (int64_t run = 0; run < block.runs; ++run) {
    const float* a[kRows];
    GT_UNROLL for (int r = 0; r < kRows; ++r) {
      a[r] = static_cast<const float*>(block.a) + block.row_offsets[first_row + r] +
             block.run_offsets[run];
    }
    for (int64_t k = 0; k < block.run_length; k += 4, b += 4 * kLanes) {
      prefetcher.Advance<1>();
      const V rows[] = {Load(b), Load(b + kLanes), Load(b + 2 * kLanes), Load(b + 3 * kLanes)};
      const V mixed[] = {lower(rows[0], rows[2]), lower(rows[1], rows[3]), upper(rows[0], rows[2]),
                         upper(rows[1], rows[3])};
      const V columns[] = {lower(mixed[0], mixed[1]), upper(mixed[0], mixed[1]),
                           lower(mixed[2], mixed[3]), upper(mixed[2], mixed[3])};
      GT_UNROLL for (int r = 0; r < kRows; ++r) {
        const V terms = hn::LoadDup128(kFloats, a[r] + k);
        GT_UNROLL for (int j = 0; j < 4; ++j) {
          parts[r][j] = hn::MulAdd(terms, columns[j], parts[r][j]);
        }
      }
    }
  }
  const auto halve = [&](V a, V b) HWY_ATTR { return hn::Add(lower(a, b), upper(a, b)); };
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    sums[r][0] = halve(halve(parts[r][0], parts[r][2]), halve(parts[r][1], parts[r][3]));
  }
}

template <typename Terms, int kRows, int kVectors, int kStreams, bool kStrided>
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

  // One vector's sums would wait on their additions, so odd steps get a set of their own.
  constexpr bool kAlternates = kStreams == kOncePerRound && kVectors == 1;
  V odd_sums[kRows];
  GT_UNROLL for (V& sum : odd_sums) sum = Zeros();

  Prefetcher prefetcher = *shared_prefetcher;
  const auto* const corner = static_cast<const typename Terms::Left*>(block.a);
  const auto* b = static_cast<const typename Terms::Right*>(block.b);
  const int64_t step = kStrided ? block.a_step : Terms::kCount;
  const int64_t run_end = block.run_length / Terms::kCount * step;
  if constexpr (kStreams == kInFours) SumInFours(block, first_row, prefetcher, sums);
  for (int64_t run = 0; kStreams != kInFours && run < block.runs; ++run) {
    const typename Terms::Left* a[kRows];
    GT_UNROLL for (int r = 0; r < kRows; ++r) {
      a[r] = corner + block.row_offsets[first_row + r] + block.run_offsets[run];
    }
    int64_t k = 0;
    if constexpr (kStreams == kJustAhead) {
      // Two steps at a time, into two sets of sums where one would wait on its additions.
      constexpr int kOthers = kRows * kVectors <= 2 ? 1 : 0;
      V others[kVectors];
      GT_UNROLL for (V& sum : others) sum = Zeros();
      for (; k + step < run_end; k += 2 * step) {
        FetchJustAhead<2 * kVectors * kLanes * sizeof(*b)>(b);
        GT_UNROLL for (int half = 0; half < 2; ++half, b += kVectors * kLanes) {
          V b_row[kVectors];
          LoadRow<Terms>(b, b_row);
          GT_UNROLL for (int r = 0; r < kRows; ++r) {
            const V element = Terms::LoadLeft(a[r] + k + half * step);
            V(&into)[kVectors] = half * kOthers == 1 && r == 0 ? others : sums[r];
            GT_UNROLL for (int v = 0; v < kVectors; ++v) into[v] =
                Terms::AddProducts(element, b_row[v], into[v]);
          }
        }
      }
      GT_UNROLL for (int v = 0; v < kOthers * kVectors; ++v) sums[0][v] =
          hn::Add(sums[0][v], others[v]);
    }
    if constexpr (kStreams == kOncePerRound) {
      for (; k + kRound <= run_end; k += kRound) {
        prefetcher.Advance<1>();
        const float* starts[kRows];
        GT_UNROLL for (int r = 0; r < kRows; ++r) {
          starts[r] = a[r] + k;
          // A multiplication takes its operand from memory at no cost only without an index.
          if constexpr (kAlternates) asm("" : "+r"(starts[r]));
        }
        GT_UNROLL for (int i = 0; i < kRound; ++i, b += kVectors * kLanes) {
          V b_row[kVectors];
          LoadRow<Terms>(b, b_row);
          GT_UNROLL for (int r = 0; r < kRows; ++r) {
            const V element = Terms::LoadLeft(starts[r] + i);
            GT_UNROLL for (int v = 0; v < kVectors; ++v) {
              V& sum = kAlternates && i % 2 == 1 ? odd_sums[r] : sums[r][v];
              sum = Terms::AddProducts(element, b_row[v], sum);
            }
          }
        }
      }
    }
    for (; k != run_end; k += step, b += kVectors * kLanes) {
      // The tiles that follow read the next line, and the hardware does not see that coming.
      if constexpr (kStrided) __builtin_prefetch(a[kRows - 1] + k + kLineFloats, 0, 2);
      V b_row[kVectors];
      LoadRow<Terms>(b, b_row);
      prefetcher.Advance<kStreams>();
      GT_UNROLL for (int r = 0; r < kRows; ++r) {
        const V element = Terms::LoadLeft(a[r] + k);
        GT_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = Terms::AddProducts(element, b_row[v], sums[r][v]);
        }
      }
    }
    if constexpr (Terms::kCount == 2) {
      if (run_end == block.run_length) continue;
      GT_UNROLL for (int v = 0; v < kVectors; ++v) {
        const V last = Terms::LoadLastRight(b + v * kLanes);
        GT_UNROLL for (int r = 0; r < kRows; ++r) {
          sums[r][v] = Terms::AddProducts(Terms::LoadLastLeft(a[r] + run_end), last, sums[r][v]);
        }
      }
      b += kVectors * kLanes;
    }
  }
  shared_prefetcher->next = prefetcher.next;
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    if constexpr (kAlternates) sums[r][0] = hn::Add(sums[r][0], odd_sums[r]);
    PutColumnsInOrder<Terms>(sums[r]);
  }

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
template <typename Terms, int kStreams, bool kStrided, int... kIndex>
inline constexpr std::array<TileFunction, sizeof...(kIndex)> TileTable(
    std::integer_sequence<int, kIndex...> /*indices*/) {
  return {
      &MultiplyTile<Terms, kIndex % kTileRows + 1, kIndex / kTileRows + 1, kStreams, kStrided>...};
}

HWY_INLINE int64_t TilesOf(const GemmBlock& block) {
  return (block.rows + kTileRows - 1) / kTileRows;
}

template <typename Terms>
HWY_INLINE int64_t StepsOf(const GemmBlock& block) {
  return TilesOf(block) * block.runs * ((block.run_length + Terms::kCount - 1) / Terms::kCount);
}

template <typename Terms, int kStreams, bool kStrided = false>
void MultiplyTiles(const GemmBlock& block) {
  constexpr int kWidest = kStreams == kInFours ? 1 : kStreams == kOncePerRound ? 2 : kTileVectors;
  static constexpr auto kTable =
      TileTable<Terms, kStreams, kStrided>(std::make_integer_sequence<int, kTileRows * kWidest>());
  const TileFunction* by_rows = kTable.data() + (block.cols - 1) / kLanes * kTileRows;
  const int64_t tiles = TilesOf(block);
  const int64_t steps = StepsOf<Terms>(block) / (kStreams <= kOncePerRound ? kRound : 1);
  const int64_t stream_bytes = block.upcoming_bytes / std::max(kStreams, 1);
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

// False, with nothing done, unless the block streams and is one short tile of the full width.
template <typename Terms>
bool TryOneStreamingTile(const GemmBlock& block) {
  static constexpr TileFunction kByRows[] = {
      &MultiplyTile<Terms, 1, kTileVectors, kJustAhead, false>,
      &MultiplyTile<Terms, 2, kTileVectors, kJustAhead, false>,
      &MultiplyTile<Terms, 3, kTileVectors, kJustAhead, false>};
  if (!block.streams || block.rows > std::ssize(kByRows) || block.a_step != 1 ||
      block.cols <= (kTileVectors - 1) * kLanes)
    return false;
  Prefetcher unused = {};
  kByRows[block.rows - 1](block, 0, &unused);
  return true;
}

// Where B has four bytes to an element, and is read in order.
template <typename Terms>
void MultiplyStreaming(const GemmBlock& block) {
  if (TryOneStreamingTile<Terms>(block)) return;
  if constexpr (Terms::kCount == 1) {
    // One vector's terms are added in another order. Up to four tiles of rows may read a narrow B
    // as it is, so they keep the plain order, and how B is stored changes no bit of the result.
    const bool in_rounds = block.cols <= kLanes
                               ? block.rows > 4 * int64_t{kTileRows}
                               : block.cols <= 2 * kLanes && block.upcoming_bytes * kRound <=
                                                                 StepsOf<Terms>(block) * kLineBytes;
    if (in_rounds && block.run_length >= 2 * kRound) {
      if constexpr (kLanes == 16) {
        if (block.cols <= kLanes && block.run_length % 4 == 0 &&
            block.runs * block.run_length >= 32)
          return MultiplyTiles<Terms, kInFours>(block);
      }
      return MultiplyTiles<Terms, kOncePerRound>(block);
    }
  }
  if (block.upcoming_bytes <= StepsOf<Terms>(block) * kLineBytes)
    return MultiplyTiles<Terms, 1>(block);
  if (block.rows > kTileRows) return MultiplyTiles<Terms, (kLinesPerStep + 1) / 2>(block);
  MultiplyTiles<Terms, kLinesPerStep>(block);
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
