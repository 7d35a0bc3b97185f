// The parts of a softmax that attention's kernels share with the others.
#if defined(BACKENDS_CPU_KERNELS_SOFTMAX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKENDS_CPU_KERNELS_SOFTMAX_INL_H_
#undef BACKENDS_CPU_KERNELS_SOFTMAX_INL_H_
#else
#define BACKENDS_CPU_KERNELS_SOFTMAX_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {

// Writes exp(x - largest), flushed, and gives its sum. Long rows are summed in pieces that meet in
// double precision, so the error does not grow with the length.
HWY_INLINE float ExponentiateFlushed(const float* x, float largest, int64_t size, float* out) {
  constexpr int kCount = 4;
  constexpr int64_t kPiece = 64 * kLanes;
  double total = 0;
  for (int64_t i = 0; i < size;) {
    const int64_t end = std::min(i + kPiece, size);
    V sum = Zeros();
    for (; i + kCount * kLanes <= end; i += kCount * kLanes) {
      V weights[kCount];
      GT_UNROLL for (int v = 0; v < kCount; ++v) {
        weights[v] = hn::Sub(Load(x + i + v * kLanes), Splat(largest));
      }
      ExpFlushedEach(weights);
      GT_UNROLL for (int v = 0; v < kCount; ++v) Store(weights[v], out + i + v * kLanes);
      GT_UNROLL for (int v = 0; v < kCount; v += 2) sum =
          hn::Add(sum, hn::Add(weights[v], weights[v + 1]));
    }
    for (; i < end; i += kLanes) {
      const int64_t count = std::min(kLanes, end - i);
      const V weight = ExpFlushed(hn::Sub(Load(x + i, count, -kInfinity), Splat(largest)));
      Store(weight, out + i, count);
      sum = hn::Add(sum, weight);
    }
    total += hn::ReduceSum(kFloats, sum);
  }
  return static_cast<float>(total);
}

// Turns raw scores into exp(scale * score + mask - largest) in place, and gives their sum. It first
// raises `largest` to the largest of those exponents that is not NaN. At most one of the two masks
// is given. A bool mask adds -inf, as in PyTorch, which lets a NaN score through.
HWY_INLINE float WeighScores(float* scores, float scale, const float* added, const uint8_t* keep,
                             int64_t size, float& largest) {
  const V hidden = Splat(-kInfinity);
  V running = Splat(largest);
  const auto mask_with = [&](const auto& mask) HWY_ATTR {
    ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
      const V score = hn::MulAdd(Load(scores + i, count), Splat(scale), mask(i, count));
      Store(score, scores + i, count);
      running = AtLeast(running, count == kLanes
                                     ? score
                                     : hn::IfThenElse(hn::FirstN(kFloats, count), score, hidden));
    });
  };
  if (keep != nullptr) {
    mask_with([&](int64_t i, int64_t count)
                  HWY_ATTR { return hn::IfThenElseZero(AreClear(keep + i, count), hidden); });
  } else if (added != nullptr) {
    mask_with([&](int64_t i, int64_t count) HWY_ATTR { return Load(added + i, count); });
  } else {
    mask_with([](int64_t /*i*/, int64_t /*count*/) HWY_ATTR { return Zeros(); });
  }
  largest = hn::ReduceMax(kFloats, running);
  return ExponentiateFlushed(scores, largest == -kInfinity ? 0 : largest, size, scores);
}

// What normalizes weights with this sum. A query that sees no key gives zeros.
HWY_INLINE float FactorOfWeights(float sum) { return sum == 0 ? 0 : 1 / sum; }

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
