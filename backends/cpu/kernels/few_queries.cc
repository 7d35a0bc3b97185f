// Takes a chunk of keys at a time: their scores, then their weights, then their values. Meanwhile
// the next chunk is fetched, so that memory and arithmetic are both busy throughout.
#include "backends/cpu/kernels/few_queries.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/few_queries.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/softmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

// 64 and 256 were a few percent slower on a Zen 1 EPYC.
constexpr int64_t kChunkKeys = 128;
// Two vectors of sums for each row leave four of AVX2's registers for the factors.
constexpr int kMostTileRows = 6;
constexpr int64_t kPairLanes = 2 * kLanes;
constexpr int64_t kLine = 64;
// A cache line of bfloat16, and whole pairs for every instruction set.
constexpr int64_t kStepFeatures = 32;

using BrainBits = uint16_t;

// Loads neighbouring features. Of bfloat16, one vector gets the even ones and the other the odd
// ones, which takes one cheap instruction each. Queries and sums are kept in the same order.
HWY_INLINE void LoadPair(const float* from, int64_t count, V& first, V& second) {
  first = Load(from, std::min(count, kLanes));
  second = count > kLanes ? Load(from + kLanes, count - kLanes) : Zeros();
}

HWY_INLINE void LoadPair(const BrainBits* from, int64_t count, V& first, V& second) {
  const hn::Repartition<BrainBits, Floats> halves;
  const hn::RebindToUnsigned<Floats> words;
  auto both = hn::BitCast(
      words, count == kPairLanes ? hn::LoadU(halves, from) : hn::LoadN(halves, from, count));
#if HWY_TARGET == HWY_AVX2
  asm("" : "+x"(both.raw));  // Keeps it to one load.
#endif
  first = hn::BitCast(kFloats, hn::ShiftLeft<16>(both));
  second = hn::BitCast(kFloats, hn::And(both, hn::Set(words, 0xFFFF0000)));
}

// Asks for memory evenly over a loop's steps.
struct Stream {
  HWY_INLINE void Advance() {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): may run past the end of its array.
    __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
    next += step;
  }

  uintptr_t next;
  int64_t step;
};

// Left to itself, GCC loads a factor again for each product, and copies the sums about.
HWY_INLINE void AddProduct(V a, V b, V& sum) {
#if HWY_TARGET == HWY_AVX2
  asm("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// The first step in summing the lanes of each of two vectors.
HWY_INLINE V SumTwo(V a, V b) {
  return hn::Add(hn::InterleaveLower(kFloats, a, b), hn::InterleaveUpper(kFloats, a, b));
}

// Lane i gets the sum of vector i, of those that SumTwo was given in order.
template <int kRows>
HWY_INLINE V SumRest(const V (*twos)[kRows], int row) {
  const hn::Repartition<double, Floats> doubles;
  // Each block of 128 bits gets the sums of that block in four vectors.
  const auto four = [&](int index) HWY_ATTR {
    const auto ab = hn::BitCast(doubles, twos[2 * index][row]);
    const auto cd = hn::BitCast(doubles, twos[2 * index + 1][row]);
    return hn::Add(hn::BitCast(kFloats, hn::InterleaveLower(doubles, ab, cd)),
                   hn::BitCast(kFloats, hn::InterleaveUpper(doubles, ab, cd)));
  };
  const auto eight = [&](int index) HWY_ATTR {
    const V a = four(2 * index);
    const V b = four(2 * index + 1);
    return hn::Add(hn::OddEvenBlocks(b, a), hn::SwapAdjacentBlocks(hn::OddEvenBlocks(a, b)));
  };
  if constexpr (kLanes == 4) return four(0);
  if constexpr (kLanes == 8) return eight(0);
  const V a = eight(0);
  const V b = eight(1);
  return hn::Add(hn::ConcatLowerLower(kFloats, b, a), hn::ConcatUpperUpper(kFloats, b, a));
}

constexpr int64_t kWholeShare = 256;
// Scoring takes longer than adding the values, so it also fetches one part in this many of those.
constexpr int64_t kEarlyPart = 4;

// A few rows against one chunk.
struct Piece {
  int64_t first_key;
  int64_t count;
  // What is still to fetch of the next chunk, and how much for each kWholeShare bytes that are
  // read.
  uintptr_t next_keys;
  uintptr_t next_values;
  int64_t share;
  const float* queries;
  float* sums;
  // What the sums so far are multiplied by, since the largest score has grown.
  float decay[kMostTileRows];
  alignas(kLine) float weights[kMostTileRows][kChunkKeys];
};

// Adds the products of a pair of features of kKeys keys.
template <typename T, int kRows, int kKeys>
HWY_INLINE void AddProducts(const T* const (&keys)[kKeys], int64_t first, int64_t features,
                            const float* queries, V (&sums)[kRows][kKeys]) {
  V key[2][kKeys];
  GT_UNROLL for (int i = 0; i < kKeys; ++i)
      LoadPair(keys[i] + first, features, key[0][i], key[1][i]);
  GT_UNROLL for (int half = 0; half < 2; ++half) {
    GT_UNROLL for (int r = 0; r < kRows; ++r) {
      const V query = Load(queries + (first + half * kLanes) * kRows + r * kLanes);
      GT_UNROLL for (int i = 0; i < kKeys; ++i) AddProduct(query, key[half][i], sums[r][i]);
    }
  }
}

// kWhole says that the keys' length is a multiple of kStepFeatures.
template <typename T, int kRows, bool kWhole>
void Score(const KeyRange::Matrix& matrix, Piece& piece) {
  constexpr int kKeys = 4 * kRows + 10 <= kRegisters ? 4 : 2;
  const int64_t length = matrix.length;
  const int64_t stride = matrix.stride;
  const int64_t count = piece.count;
  constexpr int64_t kBytes = (kWhole ? kStepFeatures : kPairLanes) * sizeof(T);
  Stream stream = {piece.next_keys, std::min(kBytes, kLine) * piece.share / kWholeShare};
  Stream early = {piece.next_values, kKeys * stream.step / kEarlyPart};
  const float* const queries = piece.queries;
  const T* next = static_cast<const T*>(matrix.data) + piece.first_key * stride;
  V twos[kChunkKeys / 2][kRows];
  auto* two = twos;
  const int64_t padded = (count + kLanes - 1) / kLanes * kLanes;
  for (int64_t first = 0; first < padded; first += kKeys) {
    const T* keys[kKeys];
    V sums[kRows][kKeys];
    GT_UNROLL for (int i = 0; i < kKeys; ++i) {
      keys[i] = next;
      next += first + i + 1 < count ? stride : 0;
      GT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][i] = Zeros();
    }
    int64_t k = 0;
    do {
      GT_UNROLL for (int64_t byte = 0; byte < kBytes; byte += kLine) {
        GT_UNROLL for (int i = 0; i < kKeys; ++i) stream.Advance();
        early.Advance();
      }
      GT_UNROLL for (int64_t j = 0; j < (kWhole ? kStepFeatures : kPairLanes); j += kPairLanes) {
        AddProducts(keys, k + j, kWhole ? kPairLanes : std::min(kPairLanes, length - k), queries,
                    sums);
      }
      k += kWhole ? kStepFeatures : kPairLanes;
    } while (k < length);
    GT_UNROLL for (int i = 0; i < kKeys; i += 2, ++two) {
      GT_UNROLL for (int r = 0; r < kRows; ++r)(*two)[r] = SumTwo(sums[r][i], sums[r][i + 1]);
    }
  }
  piece.next_keys = stream.next;
  piece.next_values = early.next;
  two = twos;
  for (int64_t first = 0; first < padded; first += kLanes, two += kLanes / 2) {
    GT_UNROLL for (int r = 0; r < kRows; ++r) Store(SumRest(two, r), &piece.weights[r][first]);
  }
}

// Adds the features from `first` on, which are kPairs whole pairs or, for 0, the last few.
template <typename T, int kRows, int kPairs>
HWY_NOINLINE void AddValues(const KeyRange::Matrix& matrix, Piece& piece, int64_t first) {
  constexpr int kVectors = 2 * std::max(kPairs, 1);
  const int64_t features = kPairs > 0 ? kPairLanes : matrix.length - first;
  const int64_t stride = matrix.stride;
  V sums[kRows][kVectors];
  GT_UNROLL for (auto& of_row : sums) { GT_UNROLL for (V& sum : of_row) sum = Zeros(); }
  const T* value = static_cast<const T*>(matrix.data) + piece.first_key * stride + first;
  constexpr int64_t kBytes = kVectors * kLanes * sizeof(T);
  Stream stream = {piece.next_values, std::min(kBytes, kLine) * piece.share * (kEarlyPart - 1) /
                                          (kWholeShare * kEarlyPart)};
  for (int64_t key = 0, count = piece.count; key < count; ++key, value += stride) {
    GT_UNROLL for (int64_t byte = 0; byte < kBytes; byte += kLine) stream.Advance();
    GT_UNROLL for (int v = 0; v < kVectors; v += 2) {
      V low;
      V high;
      LoadPair(value + v * kLanes, features, low, high);
      GT_UNROLL for (int r = 0; r < kRows; ++r) {
        const V weight = Splat(piece.weights[r][key]);
        sums[r][v] = hn::MulAdd(weight, low, sums[r][v]);
        sums[r][v + 1] = hn::MulAdd(weight, high, sums[r][v + 1]);
      }
    }
  }
  piece.next_values = stream.next;
  float* const totals = piece.sums + first;
  const int64_t sum_stride = KeyRange::Padded(matrix.length);
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    GT_UNROLL for (int v = 0; v < kVectors; ++v) {
      float* total = totals + r * sum_stride + v * kLanes;
      Store(hn::MulAdd(Load(total), Splat(piece.decay[r]), sums[r][v]), total);
    }
  }
}

template <typename T, int kRows>
void ScoreAll(const KeyRange::Matrix& matrix, Piece& piece) {
  (matrix.length % kStepFeatures == 0 ? Score<T, kRows, true> : Score<T, kRows, false>)(matrix,
                                                                                        piece);
}

template <typename T, int kRows>
void AddAllValues(const KeyRange::Matrix& matrix, Piece& piece) {
  constexpr int kPairs = 4 * kRows + 6 <= kRegisters ? 2 : 1;
  int64_t first = 0;
  for (; first + kPairs * kPairLanes <= matrix.length; first += kPairs * kPairLanes)
    AddValues<T, kRows, kPairs>(matrix, piece, first);
  for (; first + kPairLanes <= matrix.length; first += kPairLanes)
    AddValues<T, kRows, 1>(matrix, piece, first);
  if (first < matrix.length) AddValues<T, kRows, 0>(matrix, piece, first);
}

float* PartialsOf(const KeyRange& range, int64_t row) {
  return range.partials + row * (KeyRange::kValues + range.values.length);
}

// What weights that were taken against `old` are worth against `largest`.
HWY_INLINE float Decay(float old, float largest) {
  return old == largest ? 1 : hn::GetLane(ExpFlushed(Splat(old - largest)));
}

void Weigh(const KeyRange& range, int64_t first_row, int64_t rows, Piece& piece) {
  const int64_t first = piece.first_key;
  for (int64_t r = 0; r < rows; ++r) {
    const KeyRange::Row& row = range.row[first_row + r];
    float* const partials = PartialsOf(range, first_row + r);
    const int64_t visible = std::clamp<int64_t>(row.visible - first, 0, piece.count);
    float largest = partials[KeyRange::kLargest];
    const float sum =
        WeighScores(piece.weights[r], range.scale, row.added ? row.added + first : nullptr,
                    row.keep ? row.keep + first : nullptr, visible, largest);
    std::fill(piece.weights[r] + visible, piece.weights[r] + piece.count, 0.0f);
    piece.decay[r] = Decay(partials[KeyRange::kLargest], largest);
    partials[KeyRange::kLargest] = largest;
    partials[KeyRange::kSum] = partials[KeyRange::kSum] * piece.decay[r] + sum;
  }
}

template <int kRows>
void AttendPiece(const KeyRange& range, int64_t first_row, Piece& piece) {
  (range.keys.is_bfloat16 ? ScoreAll<BrainBits, kRows> : ScoreAll<float, kRows>)(range.keys, piece);
  Weigh(range, first_row, kRows, piece);
  (range.values.is_bfloat16 ? AddAllValues<BrainBits, kRows>
                            : AddAllValues<float, kRows>)(range.values, piece);
}

int64_t ElementBytes(const KeyRange::Matrix& matrix) {
  return matrix.is_bfloat16 ? sizeof(BrainBits) : sizeof(float);
}

uintptr_t AddressOf(const KeyRange::Matrix& matrix, int64_t key) {
  return reinterpret_cast<uintptr_t>(matrix.data) + key * matrix.stride * ElementBytes(matrix);
}

void FetchAtOnce(const KeyRange& range, int64_t first, int64_t count) {
  for (int64_t key = first; key < first + count; ++key) {
    for (const KeyRange::Matrix* matrix : {&range.keys, &range.values}) {
      Stream row = {AddressOf(*matrix, key), kLine};
      for (int64_t byte = 0; byte < matrix->length * ElementBytes(*matrix); byte += kLine)
        row.Advance();
    }
  }
}

// The rows of a tile lie vector by vector in turn, so one's vectors are `stride` apart.
void ArrangeQuery(const float* query, const KeyRange::Matrix& keys, int64_t stride, float* out) {
  for (int64_t k = 0; k < keys.length; k += kPairLanes, out += 2 * stride) {
    V low;
    V high;
    LoadPair(query + k, std::min(kPairLanes, keys.length - k), low, high);
    Store(keys.is_bfloat16 ? hn::ConcatEven(kFloats, high, low) : low, out);
    Store(keys.is_bfloat16 ? hn::ConcatOdd(kFloats, high, low) : high, out + stride);
  }
}

void PutInOrder(float* sums, const KeyRange::Matrix& values, float* out) {
  for (int64_t k = 0; values.is_bfloat16 && k < values.length; k += kPairLanes)
    hn::StoreInterleaved2(Load(sums + k), Load(sums + k + kLanes), kFloats, sums + k);
  std::copy_n(sums, values.length, out);
}

void Attend(const KeyRange& range) {
  const int64_t query_stride = KeyRange::Padded(range.keys.length);
  const int64_t sum_stride = KeyRange::Padded(range.values.length);
  float* const sums = range.scratch + range.rows * query_stride;
  std::fill_n(sums, range.rows * sum_stride, 0.0f);
  const int64_t tiles = (range.rows + kMostTileRows - 1) / kMostTileRows;
  const auto for_each_tile = [&](const auto& visit) HWY_ATTR {
    for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
      const int64_t rows = (range.rows - row) / (tiles - tile);
      visit(row, rows);
      row += rows;
    }
  };
  for_each_tile([&](int64_t first, int64_t rows) HWY_ATTR {
    for (int64_t r = 0; r < rows; ++r) {
      ArrangeQuery(range.row[first + r].query, range.keys, rows * kLanes,
                   range.scratch + first * query_stride + r * kLanes);
      PartialsOf(range, first + r)[KeyRange::kLargest] = -kInfinity;
      PartialsOf(range, first + r)[KeyRange::kSum] = 0;
    }
  });

  constexpr std::array kByRows = {AttendPiece<1>, AttendPiece<2>, AttendPiece<3>,
                                  AttendPiece<4>, AttendPiece<5>, AttendPiece<kMostTileRows>};
  Piece piece;
  for (piece.first_key = 0; piece.first_key < range.count; piece.first_key += kChunkKeys) {
    const int64_t left = range.count - piece.first_key;
    piece.count = std::min(kChunkKeys, left);
    const int64_t next = piece.first_key + piece.count;
    const int64_t ahead = std::min(kChunkKeys, left - piece.count + range.following);
    piece.next_keys = AddressOf(range.keys, next);
    piece.next_values = AddressOf(range.values, next);
    piece.share = std::min(kWholeShare,
                           (kWholeShare * ahead + piece.count * tiles - 1) / (piece.count * tiles));
    // Rows that lie apart make no stream.
    if (range.keys.stride != range.keys.length || range.values.stride != range.values.length) {
      FetchAtOnce(range, next, ahead);
      piece.share = 0;
    }
    for_each_tile([&](int64_t first, int64_t rows) HWY_ATTR {
      piece.queries = range.scratch + first * query_stride;
      piece.sums = sums + first * sum_stride;
      kByRows[rows - 1](range, first, piece);
    });
  }
  for (int64_t row = 0; row < range.rows; ++row)
    PutInOrder(sums + row * sum_stride, range.values, PartialsOf(range, row) + KeyRange::kValues);
}

void Join(const float* partials, int64_t ranges, int64_t stride, int64_t length, float* out) {
  float largest = -kInfinity;
  for (int64_t i = 0; i < ranges; ++i)
    largest = std::max(largest, partials[i * stride + KeyRange::kLargest]);
  float sum = 0;
  for (int64_t i = 0; i < ranges; ++i, partials += stride) {
    const float weight = Decay(partials[KeyRange::kLargest], largest);
    sum += weight * partials[KeyRange::kSum];
    const V factor = Splat(i + 1 < ranges ? 1 : FactorOfWeights(sum));
    ForEachVector(length, [&](int64_t k, int64_t count) HWY_ATTR {
      const V total = hn::MulAdd(Splat(weight), Load(partials + KeyRange::kValues + k, count),
                                 i == 0 ? Zeros() : Load(out + k, count));
      Store(hn::Mul(total, factor), out + k, count);
    });
  }
}

}  // namespace

KeyRangeKernel MakeKeyRangeKernel() { return &Attend; }
JoinKernel MakeJoinKernel() { return &Join; }

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
KeyRangeKernel KeyRangeKernelFor(Isa isa) { return GT_VARIANT_FOR_ISA(isa, MakeKeyRangeKernel)(); }
JoinKernel JoinKernelFor(Isa isa) { return GT_VARIANT_FOR_ISA(isa, MakeJoinKernel)(); }
}  // namespace geartrain::cpu
#endif
