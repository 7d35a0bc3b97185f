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

// Requests GemmBlock::Rows a line at a time, and then nothing more.
class RowFetcher {
 public:
  explicit RowFetcher(const GemmBlock::Rows& rows)
      : rows_(rows), row_(reinterpret_cast<uintptr_t>(rows.start)), next_(row_ & -kLineBytes) {}

  HWY_INLINE void Advance() {
    if (rows_.count == 0) return;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): may start ahead of its array.
    __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, 2);
    next_ += kLineBytes;
    if (next_ < row_ + rows_.length) return;
    --rows_.count;
    row_ += rows_.stride;
    next_ = row_ & -kLineBytes;
  }

 private:
  GemmBlock::Rows rows_;
  uintptr_t row_;
  uintptr_t next_;
};

// Spreads the requests for upcoming memory evenly over a block's arithmetic. Streams in different
// pages keep more of them in flight than one does.
struct Prefetcher {
  uintptr_t next;
  int64_t step;
  int64_t stream_bytes;
  RowFetcher* rows;

  template <int kStreams>
  HWY_INLINE void Advance() {
    GT_UNROLL for (int i = 0; i < kStreams; ++i) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): may run past the end of its array.
      __builtin_prefetch(reinterpret_cast<const void*>(next + i * stream_bytes), 0, 2);
    }
    next += step;
  }
};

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

template <typename Terms, int kRows>
HWY_INLINE void FindRun(const GemmBlock& block, int64_t first_row, int64_t run,
                        const typename Terms::Left* (&a)[kRows]) {
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = static_cast<const typename Terms::Left*>(block.a) + block.row_offsets[first_row + r] +
           block.run_offsets[run];
  }
}

// One step along the depth: element `k` of each row of A, times the row of B that it then passes.
template <typename Terms, int kRows, int kVectors>
HWY_INLINE void AddStep(const typename Terms::Left* const (&a)[kRows], int64_t k,
                        const typename Terms::Right*& b, V (&sums)[kRows][kVectors]) {
  V b_row[kVectors];
  LoadRow<Terms>(b, b_row);
  b += kVectors * kLanes;
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    const V element = Terms::LoadLeft(a[r] + k);
    GT_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = Terms::AddProducts(element, b_row[v], sums[r][v]);
    }
  }
}

// Takes the last term of a run of pairs, if its length is odd.
template <typename Terms, int kRows, int kVectors>
HWY_INLINE void AddHalfStep(const typename Terms::Left* const (&a)[kRows], int64_t run_length,
                            const typename Terms::Right*& b, V (&sums)[kRows][kVectors]) {
  if constexpr (Terms::kCount == 2) {
    if (run_length % 2 == 0) return;
    GT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const V last = Terms::LoadLastRight(b + v * kLanes);
      GT_UNROLL for (int r = 0; r < kRows; ++r) {
        sums[r][v] =
            Terms::AddProducts(Terms::LoadLastLeft(a[r] + run_length - 1), last, sums[r][v]);
      }
    }
    b += kVectors * kLanes;
  }
}

template <int kRows, int kVectors>
HWY_INLINE void Clear(V (&sums)[kRows][kVectors]) {
  GT_UNROLL for (int r = 0; r < kRows; ++r) { GT_UNROLL for (V& sum : sums[r]) sum = Zeros(); }
}

// A *walk* is a way through the depth. Its Sum adds a tile's products to sums that start as zeros.
// It takes tiles of up to kWidest vectors, and asks for kStreams lines of upcoming memory once in
// kRound steps.

// A step at a time.
template <int kRequests, bool kStrided = false>
struct InSteps {
  static constexpr int kWidest = kTileVectors;
  static constexpr int kStreams = kRequests;
  static constexpr int64_t kRound = 1;

  template <typename Terms, int kRows, int kVectors>
  static HWY_INLINE void Sum(const GemmBlock& block, int64_t first_row, Prefetcher& prefetcher,
                             V (&sums)[kRows][kVectors]) {
    const auto* b = static_cast<const typename Terms::Right*>(block.b);
    const int64_t step = kStrided ? block.a_step : Terms::kCount;
    const int64_t run_end = block.run_length / Terms::kCount * step;
    for (int64_t run = 0; run < block.runs; ++run) {
      const typename Terms::Left* a[kRows];
      FindRun<Terms>(block, first_row, run, a);
      for (int64_t k = 0; k != run_end; k += step) {
        // The tiles that follow read the next line, and the hardware does not see that coming.
        if constexpr (kStrided) __builtin_prefetch(a[kRows - 1] + k + kLineFloats, 0, 2);
        prefetcher.Advance<kStreams>();
        AddStep<Terms>(a, k, b, sums);
      }
      AddHalfStep<Terms>(a, block.run_length, b, sums);
    }
  }
};

// Two steps at a time, with B requested just ahead of where it is read, past the outer caches.
struct JustAhead {
  template <typename Terms, int kRows, int kVectors>
  static HWY_INLINE void Sum(const GemmBlock& block, int64_t first_row, Prefetcher& /*unused*/,
                             V (&sums)[kRows][kVectors]) {
    constexpr int64_t kStep = Terms::kCount;
    // So few sums would wait on their additions, so odd steps get a set of their own.
    constexpr bool kAlternates = kRows == 1 && kVectors <= 2;
    const auto* b = static_cast<const typename Terms::Right*>(block.b);
    const int64_t run_end = block.run_length / kStep * kStep;
    for (int64_t run = 0; run < block.runs; ++run) {
      const typename Terms::Left* a[kRows];
      FindRun<Terms>(block, first_row, run, a);
      V odd_sums[kRows][kVectors];
      Clear(odd_sums);
      int64_t k = 0;
      for (; k + kStep < run_end; k += 2 * kStep) {
        FetchJustAhead<2 * kVectors * kLanes * sizeof(*b)>(b);
        AddStep<Terms>(a, k, b, sums);
        AddStep<Terms>(a, k + kStep, b, kAlternates ? odd_sums : sums);
      }
      GT_UNROLL for (int v = 0; kAlternates && v < kVectors; ++v) {
        sums[0][v] = hn::Add(sums[0][v], odd_sums[0][v]);
      }
      if (k != run_end) AddStep<Terms>(a, k, b, sums);
      AddHalfStep<Terms>(a, block.run_length, b, sums);
    }
  }
};

// Four steps at a time. A narrow tile, as all of AVX2's are, has so little arithmetic in a step
// that the processor would otherwise not decode it fast enough.
template <bool kFetchesRows>
struct InRoundsOfFour {
  static constexpr int kWidest = kFetchesRows ? kTileVectors : 2;
  static constexpr int kStreams = 1;
  static constexpr int64_t kRound = 4;

  template <typename Terms, int kRows, int kVectors>
  static HWY_INLINE void Sum(const GemmBlock& block, int64_t first_row, Prefetcher& prefetcher,
                             V (&sums)[kRows][kVectors]) {
    // One vector's sums would wait on their additions, so odd steps get a set of their own.
    constexpr bool kAlternates = kVectors == 1;
    V odd_sums[kRows][kVectors];
    Clear(odd_sums);
    const auto* b = static_cast<const float*>(block.b);
    for (int64_t run = 0; run < block.runs; ++run) {
      const float* a[kRows];
      FindRun<Terms>(block, first_row, run, a);
      int64_t k = 0;
      for (; k + kRound <= block.run_length; k += kRound) {
        kFetchesRows ? prefetcher.rows->Advance() : prefetcher.Advance<1>();
        const float* starts[kRows];
        GT_UNROLL for (int r = 0; r < kRows; ++r) {
          starts[r] = a[r] + k;
          // A multiplication takes its operand from memory at no cost only without an index.
          if constexpr (kAlternates) asm("" : "+r"(starts[r]));
        }
        GT_UNROLL for (int i = 0; i < kRound; i += 2) {
          AddStep<Terms>(starts, i, b, sums);
          AddStep<Terms>(starts, i + 1, b, kAlternates ? odd_sums : sums);
        }
      }
      for (; k < block.run_length; ++k) AddStep<Terms>(a, k, b, sums);
    }
    GT_UNROLL for (int r = 0; kAlternates && r < kRows; ++r) {
      sums[r][0] = hn::Add(sums[r][0], odd_sums[r][0]);
    }
  }
};

using InRounds = InRoundsOfFour<false>;

// A tile of one vector would wait on its loads, one for each multiplication. Here each load of A
// brings four terms, and the lanes of a column hold the sums of one term each.
struct InFours {
  static constexpr int kWidest = 1;
  static constexpr int kStreams = 1;
  static constexpr int64_t kRound = 4;

  template <typename Terms, int kRows>
  static HWY_INLINE void Sum(const GemmBlock& block, int64_t first_row, Prefetcher& prefetcher,
                             V (&sums)[kRows][1]) {
    const auto lower = [](V a, V b) HWY_ATTR { return hn::InterleaveLower(kFloats, a, b); };
    const auto upper = [](V a, V b) HWY_ATTR { return hn::InterleaveUpper(kFloats, a, b); };
    // In each block of four lanes, parts[r][j] is for that block's column j.
    V parts[kRows][4];
    Clear(parts);
    const auto* b = static_cast<const float*>(block.b);
    for (int64_t run = 0; run < block.runs; ++run) {
      const float* a[kRows];
      FindRun<Terms>(block, first_row, run, a);
      for (int64_t k = 0; k < block.run_length; k += 4, b += 4 * kLanes) {
        prefetcher.Advance<1>();
        const V rows[] = {Load(b), Load(b + kLanes), Load(b + 2 * kLanes), Load(b + 3 * kLanes)};
        const V mixed[] = {lower(rows[0], rows[2]), lower(rows[1], rows[3]),
                           upper(rows[0], rows[2]), upper(rows[1], rows[3])};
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
};

template <typename Terms, typename Walk, int kRows, int kVectors>
void MultiplyTile(const GemmBlock& block, int64_t first_row, Prefetcher* shared_prefetcher) {
  const int64_t last_count = block.cols - (kVectors - 1) * kLanes;
  const auto count = [&](int vector)
                         HWY_ATTR { return vector == kVectors - 1 ? last_count : kLanes; };
  const int64_t c_stride = block.c_stride;
  float* const c = block.c + first_row * c_stride;
  const int64_t addend_stride = block.addend_stride;
  const float* const addend = block.addend ? block.addend + first_row * addend_stride : nullptr;

  constexpr int kVectorsPerLine = kLineFloats / kLanes;
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    GT_UNROLL for (int v = 0; v < kVectors; v += kVectorsPerLine) {
      __builtin_prefetch(c + r * c_stride + v * kLanes, 1, 3);
      if (addend) __builtin_prefetch(addend + r * addend_stride + v * kLanes, 0, 2);
    }
  }

  V sums[kRows][kVectors];
  Clear(sums);
  Prefetcher prefetcher = *shared_prefetcher;
  Walk::template Sum<Terms>(block, first_row, prefetcher, sums);
  shared_prefetcher->next = prefetcher.next;
  GT_UNROLL for (int r = 0; r < kRows; ++r) PutColumnsInOrder<Terms>(sums[r]);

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
template <typename Terms, typename Walk, int... kIndex>
inline constexpr std::array<TileFunction, sizeof...(kIndex)> TileTable(
    std::integer_sequence<int, kIndex...> /*indices*/) {
  return {&MultiplyTile<Terms, Walk, kIndex % kTileRows + 1, kIndex / kTileRows + 1>...};
}

HWY_INLINE int64_t TilesOf(const GemmBlock& block) {
  return (block.rows + kTileRows - 1) / kTileRows;
}

template <typename Terms>
HWY_INLINE int64_t StepsOf(const GemmBlock& block) {
  return TilesOf(block) * block.runs * ((block.run_length + Terms::kCount - 1) / Terms::kCount);
}

template <typename Terms, typename Walk>
void MultiplyTiles(const GemmBlock& block) {
  static constexpr auto kTable =
      TileTable<Terms, Walk>(std::make_integer_sequence<int, kTileRows * Walk::kWidest>());
  const TileFunction* by_rows = kTable.data() + (block.cols - 1) / kLanes * kTileRows;
  const int64_t tiles = TilesOf(block);
  const int64_t steps = StepsOf<Terms>(block) / Walk::kRound;
  const int64_t stream_bytes = block.upcoming_bytes / Walk::kStreams;
  RowFetcher rows_ahead(block.upcoming_rows);
  Prefetcher prefetcher = {reinterpret_cast<uintptr_t>(block.upcoming ? block.upcoming : block.b),
                           std::min(kLineBytes, (stream_bytes + steps - 1) / steps), stream_bytes,
                           &rows_ahead};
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
  static constexpr TileFunction kByRows[] = {&MultiplyTile<Terms, JustAhead, 1, kTileVectors>,
                                             &MultiplyTile<Terms, JustAhead, 2, kTileVectors>,
                                             &MultiplyTile<Terms, JustAhead, 3, kTileVectors>};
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
    if (block.upcoming_rows.count > 0 && block.cols > kLanes &&
        block.run_length >= 2 * InRounds::kRound)
      return MultiplyTiles<Terms, InRoundsOfFour<true>>(block);
    // One vector's terms are added in another order. Up to four tiles of rows may read a narrow B
    // as it is, so they keep the plain order, and how B is stored changes no bit of the result.
    const bool in_rounds = block.cols <= kLanes ? block.rows > 4 * int64_t{kTileRows}
                                                : block.cols <= 2 * kLanes &&
                                                      block.upcoming_bytes * InRounds::kRound <=
                                                          StepsOf<Terms>(block) * kLineBytes;
    if (in_rounds && block.run_length >= 2 * InRounds::kRound) {
      if constexpr (kLanes == 16) {
        if (block.cols <= kLanes && block.run_length % 4 == 0 &&
            block.runs * block.run_length >= 32)
          return MultiplyTiles<Terms, InFours>(block);
      }
      return MultiplyTiles<Terms, InRounds>(block);
    }
  }
  if (block.upcoming_bytes <= StepsOf<Terms>(block) * kLineBytes)
    return MultiplyTiles<Terms, InSteps<1>>(block);
  if (block.rows > kTileRows) return MultiplyTiles<Terms, InSteps<(kLinesPerStep + 1) / 2>>(block);
  MultiplyTiles<Terms, InSteps<kLinesPerStep>>(block);
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
