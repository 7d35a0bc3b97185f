#include "backends/reference/lanes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <type_traits>

#include "Eigen/Core"
#include "geartrain/sdk/dtype.h"

namespace geartrain::reference {
namespace {

// Read as a byte, since a caller's tensor may hold values that a C++ bool must not.
struct Bool {
  uint8_t byte;
};

template <typename T>
constexpr bool kIsHalf = std::is_same_v<T, Eigen::half> || std::is_same_v<T, Eigen::bfloat16>;

template <typename To, typename From>
To Cast(From x) {
  if constexpr (std::is_same_v<From, Bool>) {
    return x.byte != 0;
  } else if constexpr (kIsHalf<From>) {
    return Cast<To>(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return {x != 0};
  } else if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(x));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if constexpr (std::is_same_v<To, uint64_t>) {
      if (x >= 0x1p63) return x < 0x1p64 ? static_cast<To>(x) : 0;
    }
    const bool fits = x >= -0x1p63 && x < 0x1p63;
    return static_cast<To>(fits ? static_cast<int64_t>(x) : INT64_MIN);
  } else {
    return static_cast<To>(x);
  }
}

// Calls the function with the one of these types that has this size, if there is one.
template <typename... Types, typename Function>
bool WithTypeOfSize(size_t size, Function function) {
  return ((sizeof(Types) == size && (function(Types()), true)) || ...);
}

template <typename Function>
void WithElementType(gt_dtype dtype, Function function) {
  if (dtype == GT_F32) return function(float{});
  if (dtype == GT_F64) return function(double{});
  if (dtype == GT_F16) return function(Eigen::half());
  if (dtype == GT_BF16) return function(Eigen::bfloat16());
  if (dtype == GT_BOOL) return function(Bool());
  const size_t size = gt_dtype_size(dtype);
  if (sdk::IsSigned(dtype) && WithTypeOfSize<int8_t, int16_t, int32_t, int64_t>(size, function))
    return;
  if (sdk::IsUnsigned(dtype) &&
      WithTypeOfSize<uint8_t, uint16_t, uint32_t, uint64_t>(size, function))
    return;
  throw std::invalid_argument("the reference back end does not know this dtype");
}

}  // namespace

template <typename Lane>
void Load(gt_dtype dtype, const void* tensor, Run run, Lane* lanes) {
  if (run.count == 0) return;
  WithElementType(dtype, [&]<typename T>(T /*tag*/) {
    const T* first = static_cast<const T*>(tensor) + run.offset;
    if (run.stride == 0) {
      std::fill_n(lanes, run.count, Cast<Lane>(*first));
      return;
    }
    for (int64_t i = 0; i < run.count; ++i) lanes[i] = Cast<Lane>(first[i * run.stride]);
  });
}

template <typename Lane>
void Store(gt_dtype dtype, void* tensor, Run run, const Lane* lanes) {
  WithElementType(dtype, [&]<typename T>(T /*tag*/) {
    T* elements = static_cast<T*>(tensor);
    for (int64_t i = 0; i < run.count; ++i) {
      elements[run.offset + i * run.stride] = Cast<T>(lanes[i]);
    }
  });
}

template void Load(gt_dtype, const void*, Run, double*);
template void Load(gt_dtype, const void*, Run, int64_t*);
template void Load(gt_dtype, const void*, Run, uint64_t*);
template void Store(gt_dtype, void*, Run, const double*);
template void Store(gt_dtype, void*, Run, const int64_t*);
template void Store(gt_dtype, void*, Run, const uint64_t*);

}  // namespace geartrain::reference
