// Norms, softmax and reductions.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/rows.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/softmax-inl.h"
#include "hwy/contrib/math/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

// Sums term(start, count), whose lanes past `count` are ignored. Long rows are summed in pieces
// that meet in double precision, so the error does not grow with the length.
template <typename Term>
HWY_INLINE double Sum(int64_t size, const Term& term) {
  constexpr int64_t kPiece = 64 * kLanes;
  double total = 0;
  for (int64_t start = 0; start < size; start += kPiece) {
    const int64_t end = std::min(start + kPiece, size);
    V even = Zeros();
    V odd = Zeros();
    int64_t i = start;
    for (; i + 2 * kLanes <= end; i += 2 * kLanes) {
      even = hn::Add(even, term(i, kLanes));
      odd = hn::Add(odd, term(i + kLanes, kLanes));
    }
    for (; i < end; i += kLanes) {
      const int64_t count = std::min(kLanes, end - i);
      even = hn::Add(even, hn::IfThenElseZero(hn::FirstN(kFloats, count), term(i, count)));
    }
    total += hn::ReduceSum(kFloats, hn::Add(even, odd));
  }
  return total;
}

HWY_INLINE int64_t RoundedUp(int64_t count) { return (count + kLanes - 1) / kLanes * kLanes; }

HWY_INLINE float Largest(V x) {
  return hn::AllFalse(kFloats, hn::IsNaN(x)) ? hn::ReduceMax(kFloats, x) : std::nanf("");
}

HWY_INLINE float RowMax(const float* x, int64_t size) {
  V largest = Splat(-kInfinity);
  ForEachVector(size, [&](int64_t i, int64_t count)
                          HWY_ATTR { largest = Maximum(largest, Load(x + i, count, -kInfinity)); });
  return Largest(largest);
}

double WideSum(const float* x, int64_t size) {
  // In double precision, the mean of equal numbers is that number, and leaves no variance.
  const hn::Repartition<double, Floats> doubles;
  auto lower = hn::Zero(doubles);
  auto upper = hn::Zero(doubles);
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const V terms = Load(x + i, count);
    lower = hn::Add(lower, hn::PromoteLowerTo(doubles, terms));
    upper = hn::Add(upper, hn::PromoteUpperTo(doubles, terms));
  });
  return hn::ReduceSum(doubles, hn::Add(lower, upper));
}

HWY_INLINE V InverseDeviation(const float* x, V mean, float epsilon, int64_t size) {
  const double squares = Sum(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const V centred = hn::Sub(Load(x + i, count), mean);
    return hn::Mul(centred, centred);
  });
  return Splat(1 / std::sqrt(static_cast<float>(squares / static_cast<double>(size)) + epsilon));
}

void LayerNorm(const float* x, const float* scale, const float* bias, float epsilon, int64_t size,
               float* out) {
  // Summing distances from one element keeps the mean exact for rows with a large offset.
  const V pivot = Splat(x[0]);
  const double distances = Sum(
      size, [&](int64_t i, int64_t count) HWY_ATTR { return hn::Sub(Load(x + i, count), pivot); });
  const double shift = distances / static_cast<double>(size);
  V mean = Splat(static_cast<float>(x[0] + shift));
  const V factor = InverseDeviation(x, mean, epsilon, size);
  // If that element is an outlier, the others were rounded to its size.
  if (std::abs(shift) * hn::GetLane(factor) > 4)
    mean = Splat(static_cast<float>(WideSum(x, size) / static_cast<double>(size)));
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const V normal = hn::Mul(hn::Sub(Load(x + i, count), mean), factor);
    Store(hn::MulAdd(normal, Load(scale + i, count), Load(bias + i, count)), out + i, count);
  });
}

void RmsNorm(const float* x, const float* scale, float epsilon, int64_t size, float* out) {
  const V factor = InverseDeviation(x, Zeros(), epsilon, size);
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    Store(hn::Mul(hn::Mul(Load(x + i, count), factor), Load(scale + i, count)), out + i, count);
  });
}

// Lane i is the sum of the lanes of vector i.
HWY_INLINE V SumEach(V (&vectors)[kLanes]) {
  GT_UNROLL for (int64_t count = kLanes / 2; count > 0; count /= 2) {
    GT_UNROLL for (int64_t i = 0; i < count; ++i) {
      vectors[i] = hn::Add(hn::ConcatEven(kFloats, vectors[2 * i + 1], vectors[2 * i]),
                           hn::ConcatOdd(kFloats, vectors[2 * i + 1], vectors[2 * i]));
    }
  }
  return vectors[0];
}

// Lane i is the mean of term(x[i] - centres[i]), for the first `rows`.
template <typename Term>
HWY_INLINE V MeanOfEach(const float* const* x, int64_t rows, int64_t cols, const float* centres,
                        const Term& term) {
  V sums[kLanes];
  for (int64_t row = 0; row < kLanes; ++row) {
    V sum = Zeros();
    ForEachVector(row < rows ? cols : 0, [&](int64_t i, int64_t count) HWY_ATTR {
      sum = hn::Add(sum, term(hn::Sub(Load(x[row] + i, count, centres[row]), Splat(centres[row]))));
    });
    sums[row] = sum;
  }
  return hn::Div(SumEach(sums), Splat(static_cast<float>(cols)));
}

void NormalizeShortRows(const ShortRows& block) {
  const int64_t cols = block.cols;
  const auto itself = [](V x) HWY_ATTR { return x; };
  const auto square = [](V x) HWY_ATTR { return hn::Mul(x, x); };
  for (int64_t first = 0; first < block.rows; first += kLanes) {
    const float* const* x = &block.x[first];
    const int64_t rows = std::min(kLanes, block.rows - first);
    float means[kLanes] = {};
    float factors[kLanes];
    const auto refine_means = [&]() HWY_ATTR {
      const V shift = MeanOfEach(x, rows, cols, means, itself);
      Store(hn::Add(Load(means), shift), means);
      return shift;
    };
    // As in LayerNorm, from one element, and again where that is an outlier.
    for (int64_t row = 0; block.bias != nullptr && row < rows; ++row) means[row] = x[row][0];
    const V shift = block.bias != nullptr ? refine_means() : Zeros();
    const V variance = MeanOfEach(x, rows, cols, means, square);
    const V factor = hn::Div(Splat(1), hn::Sqrt(hn::Add(variance, Splat(block.epsilon))));
    Store(factor, factors);
    if (const auto rough = hn::Gt(hn::Mul(hn::Abs(shift), factor), Splat(4));
        !hn::AllFalse(kFloats, rough)) {
      const V before = Load(means);
      refine_means();
      Store(hn::IfThenElse(rough, Load(means), before), means);
    }
    for (int64_t row = 0; row < rows; ++row) {
      float* out = block.out + (first + row) * cols;
      ForEachVector(cols, [&](int64_t i, int64_t count) HWY_ATTR {
        const V normal =
            hn::Mul(hn::Sub(Load(x[row] + i, count), Splat(means[row])), Splat(factors[row]));
        const V scale = Load(block.scale + i, count);
        Store(block.bias != nullptr ? hn::MulAdd(normal, scale, Load(block.bias + i, count))
                                    : hn::Mul(normal, scale),
              out + i, count);
      });
    }
  }
}

void Scale(const float* x, float factor, int64_t size, float* out) {
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    Store(hn::Mul(Load(x + i, count), Splat(factor)), out + i, count);
  });
}

void Softmax(const float* x, int64_t size, float* out) {
  const float largest = RowMax(x, size);
  const double sum = Sum(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const V weight = Exp(hn::Sub(Load(x + i, count, largest), Splat(largest)));
    Store(weight, out + i, count);
    return weight;
  });
  Scale(out, 1 / static_cast<float>(sum), size, out);
}

void FlushedSoftmax(const float* x, int64_t size, float* out) {
  Scale(out, 1 / ExponentiateFlushed(x, RowMax(x, size), size, out), size, out);
}

void LogSoftmax(const float* x, int64_t size, float* out) {
  const float largest = RowMax(x, size);
  const auto shifted = [&](int64_t i, int64_t count) HWY_ATTR {
    return hn::Sub(Load(x + i, count, largest), Splat(largest));
  };
  const double sum =
      Sum(size, [&](int64_t i, int64_t count) HWY_ATTR { return ExpFlushed(shifted(i, count)); });
  const V log_sum = Splat(static_cast<float>(std::log(sum)));
  ForEachVector(size, [&](int64_t i, int64_t count)
                          HWY_ATTR { Store(hn::Sub(shifted(i, count), log_sum), out + i, count); });
}

void SoftmaxColumns(const Tile& x, int64_t rows, int64_t cols, bool log, float* out) {
  constexpr int64_t kPiece = 64;
  const auto for_each = [&](int64_t first, int64_t last, const auto& body) HWY_ATTR {
    for (int64_t row = first; row < last; ++row) {
      const float* from = static_cast<const float*>(x.data) + row * x.row_stride;
      float* to = out + row * x.row_stride;
      ForEachVector(cols,
                    [&](int64_t i, int64_t count) HWY_ATTR { body(from + i, to + i, i, count); });
    }
  };
  std::array<float, kMostSoftmaxCols> largest;
  std::array<float, kMostSoftmaxCols> sums;
  std::array<double, kMostSoftmaxCols> totals;
  std::fill_n(largest.begin(), RoundedUp(cols), -kInfinity);
  std::fill_n(totals.begin(), cols, 0.0);
  // A NaN is passed over here, and spoils the sum.
  for_each(0, rows, [&](const float* from, float*, int64_t i, int64_t count) HWY_ATTR {
    Store(AtLeast(Load(&largest[i]), Load(from, count)), &largest[i]);
  });
  for (int64_t first = 0; first < rows; first += kPiece) {
    std::fill_n(sums.begin(), RoundedUp(cols), 0.0f);
    for_each(first, std::min(rows, first + kPiece),
             [&](const float* from, float* to, int64_t i, int64_t count) HWY_ATTR {
               const V shifted = hn::Sub(Load(from, count), Load(&largest[i]));
               const V weight = Exp(shifted);
               Store(log ? shifted : weight, to, count);
               Store(hn::Add(Load(&sums[i]), weight), &sums[i]);
             });
    for (int64_t i = 0; i < cols; ++i) totals[i] += sums[i];
  }
  if (rows > kPiece) std::copy_n(totals.begin(), cols, sums.begin());
  ForEachVector(cols, [&](int64_t i, int64_t /*count*/) HWY_ATTR {
    const V sum = Load(&sums[i]);
    Store(log ? hn::IfThenElse(hn::IsNaN(sum), sum, hn::Log(kFloats, sum)) : hn::Div(Splat(1), sum),
          &sums[i]);
  });
  for_each(0, rows, [&](const float*, float* to, int64_t i, int64_t count) HWY_ATTR {
    const V held = Load(to, count);
    Store(log ? hn::Sub(held, Load(&sums[i])) : hn::Mul(held, Load(&sums[i])), to, count);
  });
}

float AttentionWeights(float* scores, float scale, const float* added, const uint8_t* keep,
                       int64_t size) {
  float largest = -kInfinity;
  return FactorOfWeights(WeighScores(scores, scale, added, keep, size, largest));
}

void SoftmaxGradient(const float* weights, float scale, int64_t size, float* gradient) {
  const V mean = Splat(static_cast<float>(Sum(size, [&](int64_t i, int64_t count) HWY_ATTR {
    return hn::Mul(Load(weights + i, count), Load(gradient + i, count));
  })));
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const V slope = hn::Mul(Load(weights + i, count), Splat(scale));
    Store(hn::Mul(hn::Sub(Load(gradient + i, count), mean), slope), gradient + i, count);
  });
}

void AddToLargest(const float* x, const int64_t* offsets, int64_t rows, const float* shares,
                  int64_t size, float* out) {
  const hn::RebindToSigned<Floats> words;
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    V largest = Splat(-kInfinity);
    auto winner = hn::Zero(words);
    for (int32_t row = 0; row < rows; ++row) {
      const V value = Load(x + offsets[row] + i, count);
      const auto wins = hn::Or(hn::Gt(value, largest), hn::IsNaN(value));
      largest = hn::IfThenElse(wins, value, largest);
      winner = hn::IfThenElse(hn::RebindMask(words, wins), hn::Set(words, row), winner);
    }
    const V share = Load(shares + i, count);
    for (int32_t row = 0; row < rows; ++row) {
      const auto won = hn::RebindMask(kFloats, hn::Eq(winner, hn::Set(words, row)));
      float* target = out + offsets[row] + i;
      Store(hn::Add(Load(target, count), hn::IfThenElseZero(won, share)), target, count);
    }
  });
}

HWY_INLINE V Add(V a, V b) { return hn::Add(a, b); }

template <V (*Combine)(V, V), int64_t kPiece = 64>
void CombineRows(const float* x, const int64_t* offsets, int64_t rows, float identity, int64_t size,
                 float* out) {
  // Pieces bound the rounding error of sums, and keep the rows being read in the cache.
  int64_t first = 0;
  do {
    const int64_t last = std::min(first + kPiece, rows);
    ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
      V piece = Splat(identity);
      for (int64_t row = first; row < last; ++row) {
        piece = Combine(piece, Load(x + offsets[row] + i, count));
      }
      Store(first == 0 ? piece : Combine(piece, Load(out + i, count)), out + i, count);
    });
    first = last;
  } while (first < rows);
}

// The sums of bands of rows meet in double precision, so the error stays that of one band.
void SumRows(const float* x, const int64_t* offsets, int64_t rows, int64_t size, float* out) {
  constexpr int64_t kBandRows = 256;
  constexpr int64_t kCols = 1024;
  constexpr int64_t kPiece = 16;
  if (rows <= kBandRows) return CombineRows<Add, kPiece>(x, offsets, rows, 0, size, out);
  std::array<double, kCols> totals;
  for (int64_t col = 0; col < size; col += kCols) {
    const int64_t cols = std::min(kCols, size - col);
    std::fill_n(totals.begin(), cols, 0.0);
    for (int64_t row = 0; row < rows; row += kBandRows) {
      CombineRows<Add, kPiece>(x + col, offsets + row, std::min(kBandRows, rows - row), 0, cols,
                               out + col);
      for (int64_t i = 0; i < cols; ++i) totals[i] += out[col + i];
    }
    for (int64_t i = 0; i < cols; ++i) out[col + i] = static_cast<float>(totals[i]);
  }
}

void ReduceRows(Reduction kind, const float* x, const int64_t* offsets, int64_t rows, int64_t size,
                float* out) {
  if (kind == Reduction::kSum) SumRows(x, offsets, rows, size, out);
  if (kind == Reduction::kMax) CombineRows<Maximum>(x, offsets, rows, -kInfinity, size, out);
}

}  // namespace

RowKernels MakeRowKernels() {
  return {&LayerNorm,  &RmsNorm,        &NormalizeShortRows, &Softmax,         &FlushedSoftmax,
          &LogSoftmax, &SoftmaxColumns, &AttentionWeights,   &SoftmaxGradient, &Scale,
          &WideSum,    &ReduceRows,     &AddToLargest};
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
RowKernels RowKernelsFor(Isa isa) { return GT_VARIANT_FOR_ISA(isa, MakeRowKernels)(); }
}  // namespace geartrain::cpu
#endif
