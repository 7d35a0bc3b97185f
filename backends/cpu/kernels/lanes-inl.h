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
