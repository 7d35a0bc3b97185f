#include "backends/cpu/kernels/few_queries.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/few_queries.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

using Scores = float[KeyRange::kMostRows][KeyRange::kMostKeys];

// Lane i gets the sum of vector i.
HWY_INLINE V SumEach(V (&vectors)[kLanes]) {
  GT_UNROLL for (int64_t count = kLanes / 2; count > 0; count /= 2) {
    GT_UNROLL for (int64_t i = 0; i < count; ++i) {
      vectors[i] = hn::Add(hn::ConcatEven(kFloats, vectors[2 * i + 1], vectors[2 * i]),
                           hn::ConcatOdd(kFloats, vectors[2 * i + 1], vectors[2 * i]));
    }
  }
  return vectors[0];
}

// The values are fetched meanwhile, since two streams arrive faster than one.
void Score(const KeyRange& range, Scores& scores) {
  constexpr int64_t kFloatsInLine = 16;
  constexpr int64_t kKeysAhead = 16;
  for (int64_t first = 0; first < range.count; first += kLanes) {
    const float* keys[kLanes];
    GT_UNROLL for (int64_t i = 0; i < kLanes; ++i) {
      keys[i] = range.keys + std::min(first + i, range.count - 1) * range.key_stride;
    }
    for (int64_t row = 0; row < range.rows; ++row) {
      for (int64_t key = first + row; key < std::min(first + kLanes, range.count);
           key += range.rows) {
        const float* later =
            range.keys + std::min(key + kKeysAhead, range.count - 1) * range.key_stride;
        for (int64_t k = 0; k < range.key_length; k += kFloatsInLine)
          __builtin_prefetch(later + k, 0, 2);
        const float* value = range.values + key * range.value_stride;
        for (int64_t k = 0; k < range.value_length; k += kFloatsInLine)
          __builtin_prefetch(value + k, 0, 2);
      }
      V sums[kLanes];
      GT_UNROLL for (V& sum : sums) sum = Zeros();
      const float* query = range.row[row].query;
      ForEachVector(range.key_length, [&](int64_t k, int64_t count) HWY_ATTR {
        const V part = Load(query + k, count);
        GT_UNROLL for (int64_t i = 0; i < kLanes; ++i) sums[i] =
            hn::MulAdd(part, Load(keys[i] + k, count), sums[i]);
      });
      Store(SumEach(sums), &scores[row][first]);
    }
  }
}

// Turns a row's scores into weights, as RowKernels::attention_weights does.
void Weigh(const KeyRange& range, const KeyRange::Row& row, float* scores, float* partial) {
  V running = Splat(-kInfinity);
  ForEachVector(row.visible, [&](int64_t i, int64_t count) HWY_ATTR {
    const V mask = row.keep ? hn::IfThenElseZero(AreClear(row.keep + i, count), Splat(-kInfinity))
                   : row.added ? Load(row.added + i, count)
                               : Zeros();
    const V score =
        hn::IfThenElse(hn::FirstN(kFloats, count),
                       hn::MulAdd(Load(scores + i), Splat(range.scale), mask), Splat(-kInfinity));
    Store(score, scores + i);
    running = Maximum(running, score);
  });
  const float largest =
      hn::AllFalse(kFloats, hn::IsNaN(running)) ? hn::ReduceMax(kFloats, running) : std::nanf("");
  V sum = Zeros();
  int64_t done = 0;
  for (; largest != -kInfinity && done < row.visible; done += kLanes) {
    const V weight = ExpFlushed(hn::Sub(Load(scores + done), Splat(largest)));
    Store(weight, scores + done);
    sum = hn::Add(sum, weight);
  }
  for (; done < range.count; done += kLanes) Store(Zeros(), scores + done);
  partial[KeyRange::kLargest] = largest;
  partial[KeyRange::kSum] = hn::ReduceSum(kFloats, sum);
}

// Sums `length` features from `first` on, which are kVectors whole vectors or a part of one.
template <int kRows, int kVectors>
void SumValues(const KeyRange& range, const Scores& weights, int64_t first_row, int64_t first,
               int64_t length) {
  const int64_t count = kVectors > 1 ? kLanes : length;
  V sums[kRows][kVectors];
  GT_UNROLL for (auto& of_row : sums) { GT_UNROLL for (V& sum : of_row) sum = Zeros(); }
  const float* value = range.values + first;
  for (int64_t key = 0; key < range.count; ++key, value += range.value_stride) {
    V factors[kRows];
    GT_UNROLL for (int r = 0; r < kRows; ++r) factors[r] = Splat(weights[first_row + r][key]);
    GT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const V part = Load(value + v * kLanes, count);
      GT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
          hn::MulAdd(factors[r], part, sums[r][v]);
    }
  }
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    float* out = range.partials + (first_row + r) * (KeyRange::kValues + range.value_length) +
                 KeyRange::kValues + first;
    GT_UNROLL for (int v = 0; v < kVectors; ++v) Store(sums[r][v], out + v * kLanes, count);
  }
}

template <int kRows>
void SumValuesOfRows(const KeyRange& range, const Scores& weights, int64_t first_row) {
  constexpr int kVectors = 4;
  int64_t first = 0;
  for (; first + kVectors * kLanes <= range.value_length; first += kVectors * kLanes)
    SumValues<kRows, kVectors>(range, weights, first_row, first, kVectors * kLanes);
  for (; first < range.value_length; first += kLanes)
    SumValues<kRows, 1>(range, weights, first_row, first,
                        std::min(kLanes, range.value_length - first));
}

void Attend(const KeyRange& range) {
  alignas(64) Scores scores;
  Score(range, scores);
  for (int64_t row = 0; row < range.rows; ++row)
    Weigh(range, range.row[row], scores[row],
          range.partials + row * (KeyRange::kValues + range.value_length));
  constexpr std::array kByRows = {SumValuesOfRows<1>, SumValuesOfRows<2>, SumValuesOfRows<3>};
  for (int64_t row = 0; row < range.rows; row += std::ssize(kByRows))
    kByRows[std::min(range.rows - row, std::ssize(kByRows)) - 1](range, scores, row);
}

}  // namespace

KeyRangeKernel MakeKeyRangeKernel() { return &Attend; }

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
KeyRangeKernel KeyRangeKernelFor(Isa isa) {
  return GT_CALL_FOR_ISA(isa, KeyRangeKernel, MakeKeyRangeKernel);
}
}  // namespace geartrain::cpu
#endif
