// Reductions, scans and scatters, as plain loops that the compiler turns into vector code.
#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <type_traits>

#include "backends/cpu/kernels/targets.h"
#include "backends/cpu/kernels/typed.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/combiners.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

enum class Kind : uint8_t { kSum, kProduct, kMax, kMin, kReplace };

template <typename T, Kind kKind>
struct Loops {
  static constexpr bool kWidens =
      std::is_same_v<T, float> && (kKind == Kind::kSum || kKind == Kind::kProduct);
  using Total = std::conditional_t<kWidens, double, T>;
  // So many totals hide the latency of combining them.
  static constexpr int64_t kWidth = 4 * kLanesOf<Total>;

  static HWY_INLINE Total Identity() {
    using Limits = std::numeric_limits<Total>;
    if (kKind == Kind::kMax) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    if (kKind == Kind::kMin) return Limits::has_infinity ? Limits::infinity() : Limits::max();
    return kKind == Kind::kProduct ? 1 : 0;
  }

  template <typename U>
  static HWY_INLINE U Combine(U a, std::type_identity_t<U> b) {
    using W = Wrapping<U>;
    if (kKind == Kind::kSum) return static_cast<U>(static_cast<W>(a) + static_cast<W>(b));
    if (kKind == Kind::kProduct) return static_cast<U>(static_cast<W>(a) * static_cast<W>(b));
    return kKind == Kind::kMax ? Larger(a, b) : kKind == Kind::kMin ? Smaller(a, b) : b;
  }

  template <typename U, typename From>
  static HWY_INLINE void CombineInto(U* totals, const From* x, int64_t count) {
    GT_INDEPENDENT for (int64_t i = 0; i < count; ++i) totals[i] = Combine(totals[i], x[i]);
  }

  template <int64_t kCount>
  static HWY_INLINE Total Fold(Total* totals) {
    if constexpr (kCount == 1) {
      return totals[0];
    } else {
      CombineInto(totals, totals + kCount / 2, kCount / 2);
      return Fold<kCount / 2>(totals);
    }
  }

  static HWY_NOINLINE Total ReduceLongRun(const T* x, int64_t count) {
    Total totals[kWidth];
    std::fill_n(totals, kWidth, Identity());
    int64_t i = 0;
    for (; i + kWidth <= count; i += kWidth) CombineInto(totals, x + i, kWidth);
    // A whole last round keeps the totals in vectors.
    T rest[kWidth];
    std::fill_n(rest, kWidth, static_cast<T>(Identity()));
    ForEachVectorOf<T>(count - i, [&](int64_t at, int64_t lanes) HWY_ATTR {
      hn::StoreU(LoadLanes(x + i + at, lanes, static_cast<T>(Identity())), Tag<T>(), rest + at);
    });
    CombineInto(totals, rest, kWidth);
    return Fold<kWidth>(totals);
  }

  static constexpr bool kPicks = kKind == Kind::kMax || kKind == Kind::kMin;

  // With no branch on the elements, which would be mispredicted.
  static HWY_INLINE T PickInShortRun(const T* x, int64_t count) {
    const Tag<T> d;
    auto extremes = hn::Set(d, Identity());
    auto numbers = hn::FirstN(d, kLanesOf<T>);
    ForEachVectorOf<T>(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const auto next = LoadLanes(x + i, lanes, Identity());
      extremes = kKind == Kind::kMax ? hn::Max(extremes, next) : hn::Min(extremes, next);
      numbers = hn::And(numbers, hn::Eq(next, next));
    });
    if (!hn::AllTrue(d, numbers)) return std::numeric_limits<T>::quiet_NaN();
    return kKind == Kind::kMax ? hn::ReduceMax(d, extremes) : hn::ReduceMin(d, extremes);
  }

  static HWY_INLINE Total ReduceRun(const T* x, int64_t count) {
    constexpr int64_t kShortSum = 24;
    if (count > (kPicks ? 4 * kWidth : kShortSum)) return ReduceLongRun(x, count);
    if constexpr (kPicks) return PickInShortRun(x, count);
    Total total = Identity();
    for (int64_t i = 0; i < count; ++i) total = Combine(total, x[i]);
    return total;
  }

  static void ReduceRows(const Tile& x, int64_t rows, int64_t cols, void* out) {
    for (int64_t row = 0; row < rows; ++row)
      static_cast<Total*>(out)[row] = ReduceRun(RowOf<T>(x, row), cols);
  }

  static void ReduceColumns(const Tile& x, int64_t rows, int64_t cols, void* out) {
    // Short rows that follow one another are taken several at a time.
    constexpr int64_t kLongRow = 256;
    const int64_t joined = x.row_stride == cols && rows >= 64 && cols < kLongRow / 2
                               ? std::min<int64_t>(kLongRow / cols, 16)
                               : 1;
    Total totals[Combiner::kMostCols];
    std::fill_n(totals, joined * cols, Identity());
    for (int64_t row = 0; row < rows; row += joined)
      CombineInto(totals, RowOf<T>(x, row), std::min(joined, rows - row) * cols);
    for (int64_t part = 1; part < joined; ++part) CombineInto(totals, totals + part * cols, cols);
    std::copy_n(totals, cols, static_cast<Total*>(out));
  }

  // A product with the divisor's inverse would leave a mean of ones short of 1.
  static void Finish(const void* from, int64_t count, int64_t divisor, void* out) {
    const auto* totals = static_cast<const Total*>(from);
    if constexpr (std::is_floating_point_v<T> && kKind == Kind::kSum) {
      for (int64_t i = 0; divisor != 1 && i < count; ++i)
        static_cast<T*>(out)[i] = static_cast<T>(totals[i] / static_cast<Total>(divisor));
      if (divisor != 1) return;
    }
    std::copy_n(totals, count, static_cast<T*>(out));
  }

  static void ScanRows(const Tile& x, int64_t rows, int64_t cols, void* out) {
    for (int64_t row = 0; row < rows; ++row) {
      const T* from = RowOf<T>(x, row);
      T* to = static_cast<T*>(out) + row * x.row_stride;
      Total total = Identity();
      for (int64_t i = 0; i < cols; ++i) to[i] = static_cast<T>(total = Combine(total, from[i]));
    }
  }

  static void ScanColumns(const Tile& x, int64_t rows, int64_t cols, void* out) {
    Total totals[Combiner::kMostCols];
    std::fill_n(totals, cols, Identity());
    for (int64_t row = 0; row < rows; ++row) {
      const T* from = RowOf<T>(x, row);
      T* to = static_cast<T*>(out) + row * x.row_stride;
      GT_INDEPENDENT for (int64_t i = 0; i < cols; ++i) {
        to[i] = static_cast<T>(totals[i] = Combine(totals[i], from[i]));
      }
    }
  }

  static void Scatter(const ScatteredRows& shared) {
    const ScatteredRows job = shared;
    const auto* updates = static_cast<const T*>(job.updates);
    T* const out = static_cast<T*>(job.out);
    const auto span = static_cast<uint64_t>(job.last_place - job.first_place);
    T unused = 0;
    for (int64_t i = 0; i < job.rows; ++i, updates += job.row_stride) {
      const bool own = static_cast<uint64_t>(job.places[i] - job.first_place) < span;
      if (job.cols == 1) {
        // A branch on random places would be mispredicted.
        T* const targets[] = {&unused, out + job.places[i]};
        *targets[own] = Combine(*targets[own], *updates);
      } else if (own) {
        CombineInto(out + job.places[i], updates, job.cols);
      }
    }
  }

  static void ReduceWindows(const void* x, const int64_t* taps, int64_t tap_count, int64_t step,
                            int64_t count, void* out) {
    Total totals[Combiner::kMostCols];
    for (int64_t first = 0; first < count; first += Combiner::kMostCols) {
      const int64_t cols = std::min(Combiner::kMostCols, count - first);
      std::fill_n(totals, cols, Identity());
      for (int64_t tap = 0; tap < tap_count; ++tap) {
        const T* from = static_cast<const T*>(x) + taps[tap] + first * step;
        if (step == 1) {
          CombineInto(totals, from, cols);
        } else if (step == 2) {
          for (int64_t i = 0; i < cols; ++i) totals[i] = Combine(totals[i], from[2 * i]);
        } else {
          for (int64_t i = 0; i < cols; ++i) totals[i] = Combine(totals[i], from[step * i]);
        }
      }
      std::copy_n(totals, cols, static_cast<T*>(out) + first);
    }
  }

  // The first NaN stays ahead.
  static HWY_INLINE bool Beats(T x, T best) {
    const bool behind = kKind == Kind::kMax ? x <= best : x >= best;
    return static_cast<bool>(static_cast<int>(!behind) & static_cast<int>(!IsNan(best)));
  }

  // Finds the piece that holds the extreme, and then its place there.
  static HWY_INLINE int64_t SearchRun(const T* x, int64_t count) {
    constexpr int64_t kPiece = 32 * kWidth;
    int64_t start = 0;
    T best = ReduceRun(x, std::min(kPiece, count));
    for (int64_t first = kPiece; first < count; first += kPiece) {
      const T extreme = ReduceRun(x + first, std::min(kPiece, count - first));
      if (!Beats(extreme, best)) continue;
      best = extreme;
      start = first;
    }
    const Tag<T> d;
    for (; start < count; start += kLanesOf<T>) {
      const auto lanes = LoadLanes(x + start, std::min(kLanesOf<T>, count - start));
      const auto found = hn::Or(hn::Eq(lanes, hn::Set(d, best)), hn::Not(hn::Eq(lanes, lanes)));
      if (const auto lane = hn::FindFirstTrue(d, found); lane >= 0)
        return std::min(start + lane, count - 1);
    }
    return 0;  // The caller has changed its input meanwhile.
  }

  static void SearchRows(const Tile& x, int64_t rows, int64_t cols, int64_t* places) {
    for (int64_t row = 0; row < rows; ++row) places[row] = SearchRun(RowOf<T>(x, row), cols);
  }

  static void SearchColumns(const Tile& x, int64_t rows, int64_t cols, int64_t* places) {
    T best[Combiner::kMostCols];
    std::copy_n(RowOf<T>(x, 0), cols, best);
    std::fill_n(places, cols, 0);
    for (int64_t row = 1; row < rows; ++row) {
      const T* from = RowOf<T>(x, row);
      GT_INDEPENDENT for (int64_t i = 0; i < cols; ++i) {
        const int64_t earlier = places[i];
        places[i] = Beats(from[i], best[i]) ? row : earlier;
        best[i] = Combine(best[i], from[i]);
      }
    }
  }

  static const Combiner* Table(gt_dtype dtype) {
    static const Combiner kTable = [dtype] {
      Combiner table = {.total_dtype = kWidens ? GT_F64 : dtype, .scatter = &Scatter};
      if constexpr (kKind != Kind::kReplace) {
        table.reduce_rows = &ReduceRows;
        table.reduce_columns = &ReduceColumns;
        table.finish = &Finish;
        table.scan_rows = &ScanRows;
        table.scan_columns = &ScanColumns;
      }
      if constexpr (kKind == Kind::kSum || kKind == Kind::kMax)
        table.reduce_windows = &ReduceWindows;
      if constexpr (kPicks) {
        table.search_rows = &SearchRows;
        table.search_columns = &SearchColumns;
      }
      return table;
    }();
    return &kTable;
  }
};

template <typename T>
const Combiner* OfType(std::string_view kind, gt_dtype dtype) {
  if (kind == "max") return Loops<T, Kind::kMax>::Table(dtype);
  if (kind == "min") return Loops<T, Kind::kMin>::Table(dtype);
  if constexpr (sizeof(T) > 1) {
    if (kind == "sum" || kind == "mean") return Loops<T, Kind::kSum>::Table(dtype);
    if (kind == "product") return Loops<T, Kind::kProduct>::Table(dtype);
  }
  return nullptr;
}

}  // namespace

const Combiner* CombinerOf(std::string_view kind, gt_dtype dtype) {
  if (kind == "replace") {
    const size_t bytes = gt_dtype_size(dtype);
    if (bytes == 1) return Loops<uint8_t, Kind::kReplace>::Table(GT_U8);
    if (bytes == 2) return Loops<uint16_t, Kind::kReplace>::Table(GT_U16);
    if (bytes == 4) return Loops<uint32_t, Kind::kReplace>::Table(GT_U32);
    return Loops<uint64_t, Kind::kReplace>::Table(GT_U64);
  }
  if (dtype == GT_BOOL || dtype == GT_U8) return OfType<uint8_t>(kind, GT_U8);
  if (dtype == GT_I32) return OfType<int32_t>(kind, dtype);
  if (dtype == GT_I64) return OfType<int64_t>(kind, dtype);
  if (dtype == GT_F32) return OfType<float>(kind, dtype);
  return dtype == GT_F64 ? OfType<double>(kind, dtype) : nullptr;
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
const Combiner* FindCombiner(Isa isa, std::string_view kind, gt_dtype dtype) {
  return GT_VARIANT_FOR_ISA(isa, CombinerOf)(kind, dtype);
}
}  // namespace geartrain::cpu
#endif
