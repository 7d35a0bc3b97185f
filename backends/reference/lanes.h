// Kernels compute on lanes: double for every float type, uint64_t for uint64, and int64_t for the
// other integers and bool. That gives each kernel few instantiations, and rounds or wraps once,
// when it stores. A kernel that only adds and multiplies may take int64_t for uint64 too.
#ifndef BACKENDS_REFERENCE_LANES_H_
#define BACKENDS_REFERENCE_LANES_H_

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "geartrain/sdk/dtype.h"

namespace geartrain::reference {

// How many lanes a kernel keeps on the stack at once; a few such runs fit the L1 cache.
inline constexpr int64_t kRunLength = 256;

// `count` elements of a tensor, the first at `offset` and each `stride` after the last.
struct Run {
  int64_t offset = 0;
  int64_t count = 0;
  int64_t stride = 1;
};

// Both convert as the `convert` op does.
template <typename Lane>
void Load(gt_dtype dtype, const void* tensor, Run run, Lane* lanes);
template <typename Lane>
void Store(gt_dtype dtype, void* tensor, Run run, const Lane* lanes);

// Gives function(Lane()) for the lane in which this dtype is computed.
template <typename Function>
auto WithLaneOf(gt_dtype dtype, Function function) {
  if (sdk::IsFloat(dtype)) return function(double{});
  if (dtype == GT_U64) return function(uint64_t{});
  return function(int64_t{});
}

template <typename Lane>
inline constexpr gt_dtype kLaneDtype = std::is_same_v<Lane, double> ? GT_F64 : GT_I64;

inline bool IsNan(double x) { return std::isnan(x); }
inline bool IsNan(int64_t /*x*/) { return false; }
inline bool IsNan(uint64_t /*x*/) { return false; }

inline double Add(double a, double b) { return a + b; }
inline double Sub(double a, double b) { return a - b; }
inline double Mul(double a, double b) { return a * b; }

inline uint64_t Add(uint64_t a, uint64_t b) { return a + b; }
inline uint64_t Sub(uint64_t a, uint64_t b) { return a - b; }
inline uint64_t Mul(uint64_t a, uint64_t b) { return a * b; }

// Unsigned arithmetic wraps, where signed overflow is undefined.
inline int64_t Add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
inline int64_t Sub(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) - static_cast<uint64_t>(b));
}
inline int64_t Mul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

template <typename Lane>
Lane Max(Lane a, Lane b) {
  return IsNan(b) || a < b ? b : a;
}
template <typename Lane>
Lane Min(Lane a, Lane b) {
  return IsNan(b) || b < a ? b : a;
}

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

}  // namespace geartrain::reference

#endif  // BACKENDS_REFERENCE_LANES_H_
