// Vector helpers for any type of lane. Highway includes this file once for each instruction set.
#if defined(BACKENDS_CPU_KERNELS_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKENDS_CPU_KERNELS_LANES_INL_H_
#undef BACKENDS_CPU_KERNELS_LANES_INL_H_
#else
#define BACKENDS_CPU_KERNELS_LANES_INL_H_
#endif

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "backends/cpu/kernels/vector-inl.h"

// For a loop whose stores reach no later element's loads, so that the compiler uses vectors.
#define GT_INDEPENDENT _Pragma("GCC ivdep")

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {

template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
inline constexpr int64_t kLanesOf = hn::MaxLanes(Tag<T>());

// Unsigned arithmetic wraps, where signed overflow is undefined.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, hwy::MakeUnsigned<T>, T>;

template <typename T>
HWY_INLINE bool IsNan(T x) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(x);
  return false;
}
// NaN wins.
template <typename T>
HWY_INLINE T Larger(T a, T b) {
  return IsNan(b) ? b : b > a ? b : a;
}
template <typename T>
HWY_INLINE T Smaller(T a, T b) {
  return IsNan(b) ? b : b < a ? b : a;
}

template <typename T>
HWY_INLINE T* RowOf(const Tile& tile, int64_t row) {
  return static_cast<T*>(tile.data) + row * tile.row_stride;
}

// These touch `count` elements and nothing beyond.
template <typename T>
HWY_INLINE hn::Vec<Tag<T>> LoadLanes(const T* from, int64_t count, T rest = 0) {
  const Tag<T> d;
  return count == kLanesOf<T> ? hn::LoadU(d, from) : hn::LoadNOr(hn::Set(d, rest), d, from, count);
}
template <typename T>
HWY_INLINE void StoreLanes(hn::Vec<Tag<T>> value, T* to, int64_t count) {
  count == kLanesOf<T> ? hn::StoreU(value, Tag<T>(), to) : hn::StoreN(value, Tag<T>(), to, count);
}

// Calls body(start, count) for whole vectors, then for what remains.
template <typename T, typename Body>
HWY_INLINE void ForEachVectorOf(int64_t size, const Body& body) {
  int64_t start = 0;
  for (; start + kLanesOf<T> <= size; start += kLanesOf<T>) body(start, kLanesOf<T>);
  if (start < size) body(start, size - start);
}

template <typename Vector, int64_t kSide>
HWY_INLINE void Transpose(Vector (&square)[kSide]) {
  const hn::DFromV<Vector> d;
  GT_UNROLL for (int64_t stage = 1; stage < kSide; stage *= 2) {
    Vector mixed[kSide];
    GT_UNROLL for (int64_t i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveWholeLower(d, square[i], square[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveWholeUpper(d, square[i], square[i + kSide / 2]);
    }
    GT_UNROLL for (int64_t i = 0; i < kSide; ++i) square[i] = mixed[i];
  }
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
