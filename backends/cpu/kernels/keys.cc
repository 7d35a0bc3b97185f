// Turns elements into the keys that a sort orders.
#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "backends/cpu/kernels/targets.h"
#include "backends/cpu/kernels/typed.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/keys.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
using Rank = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T>
HWY_INLINE Rank<T> RankOf(T x) {
  using Signed = std::make_signed_t<Rank<T>>;
  constexpr Rank<T> kSign = Rank<T>{1} << (8 * sizeof(Signed) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    // Adding zero takes -0 to 0, which it equals.
    const auto bits = std::bit_cast<Rank<T>>(x + 0);
    const auto flips = static_cast<Rank<T>>(static_cast<Signed>(bits) >> (8 * sizeof(T) - 1));
    return IsNan(x) ? ~Rank<T>{0} : bits ^ (flips | kSign);
  } else {
    return static_cast<Rank<T>>(static_cast<Signed>(x)) ^ kSign;
  }
}

template <typename T>
HWY_INLINE void PutKey(Rank<T> rank, int64_t place, uint64_t* keys, int64_t at) {
  if constexpr (sizeof(T) == 8) {
    keys[2 * at] = place;
    keys[2 * at + 1] = rank;
  } else {
    keys[at] = uint64_t{rank} << 32 | static_cast<uint64_t>(place);
  }
}

template <typename T>
int64_t WriteKeys(const KeyedLine& line, int64_t first, int64_t last, uint64_t highest,
                  uint64_t* keys) {
  constexpr int64_t kBlock = 64;
  constexpr Rank<T> kLast = std::numeric_limits<Rank<T>>::max();
  const Rank<T> flip = line.descending ? kLast : 0;
  const auto limit = static_cast<Rank<T>>(std::min<uint64_t>(highest, kLast));
  const int64_t step = line.step;
  int64_t written = 0;
  for (int64_t start = first; start < last; start += kBlock) {
    const T* x = static_cast<const T*>(line.x) + start * step;
    const int64_t count = std::min(kBlock, last - start);
    Rank<T> ranks[kBlock];
    Rank<T> passing = 0;
    if (step == 1 && count == kBlock) {
      for (int64_t i = 0; i < kBlock; ++i) passing += (ranks[i] = RankOf(x[i]) ^ flip) <= limit;
    } else {
      for (int64_t i = 0; i < count; ++i)
        passing += (ranks[i] = RankOf(x[i * step]) ^ flip) <= limit;
    }
    if (passing == static_cast<Rank<T>>(count)) {
      for (int64_t i = 0; i < count; ++i) PutKey<T>(ranks[i], start + i, keys, written + i);
      written += count;
      continue;
    }
    for (int64_t i = 0; passing > 0; ++i) {
      if (ranks[i] > limit) continue;
      PutKey<T>(ranks[i], start + i, keys, written++);
      --passing;
    }
  }
  return written;
}

}  // namespace

KeyKernel KeyKernelOf(gt_dtype dtype) {
  if (dtype == GT_BOOL || dtype == GT_U8) return &WriteKeys<uint8_t>;
  if (dtype == GT_I8) return &WriteKeys<int8_t>;
  if (dtype == GT_I16) return &WriteKeys<int16_t>;
  if (dtype == GT_I32) return &WriteKeys<int32_t>;
  if (dtype == GT_I64) return &WriteKeys<int64_t>;
  if (dtype == GT_F32) return &WriteKeys<float>;
  return dtype == GT_F64 ? &WriteKeys<double> : nullptr;
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
KeyKernel FindKeyKernel(Isa isa, gt_dtype dtype) {
  return GT_VARIANT_FOR_ISA(isa, KeyKernelOf)(dtype);
}
}  // namespace geartrain::cpu
#endif
