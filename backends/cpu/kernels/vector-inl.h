// Vector helpers for the kernels. Highway includes this file once for each instruction set.
#if defined(BACKENDS_CPU_KERNELS_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKENDS_CPU_KERNELS_VECTOR_INL_H_
#undef BACKENDS_CPU_KERNELS_VECTOR_INL_H_
#else
#define BACKENDS_CPU_KERNELS_VECTOR_INL_H_
#endif

#include <cstdint>
#include <limits>

#include "backends/cpu/kernels/targets.h"
#include "hwy/highway.h"

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define GT_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::ScalableTag<T>;
template <typename T>
inline constexpr int64_t kLanesOf = hn::MaxLanes(Tag<T>());

using Floats = Tag<float>;
using V = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = kLanesOf<float>;
inline constexpr int kRegisters = HWY_ARCH_X86 && kLanes < 16 ? 16 : 32;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE V Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE V Zeros() { return hn::Zero(kFloats); }
HWY_INLINE V Load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void Store(V value, float* to) { hn::StoreU(value, kFloats, to); }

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

HWY_INLINE V Load(const float* from, int64_t count, float rest = 0) {
  return LoadLanes(from, count, rest);
}
HWY_INLINE void Store(V value, float* to, int64_t count) { StoreLanes(value, to, count); }
template <typename Body>
HWY_INLINE void ForEachVector(int64_t size, const Body& body) {
  ForEachVectorOf<float>(size, body);
}

// Where each of `count` bools is false.
HWY_INLINE hn::Mask<Floats> AreClear(const uint8_t* bools, int64_t count) {
  const hn::Rebind<uint8_t, Floats> bytes;
  const hn::RebindToSigned<Floats> words;
  const auto flags = count == kLanes ? hn::LoadU(bytes, bools) : hn::LoadN(bytes, bools, count);
  return hn::RebindMask(kFloats, hn::Eq(hn::PromoteTo(words, flags), hn::Zero(words)));
}

// These pass a NaN in `x` through. Highway's Max and Min treat it differently on each target.
HWY_INLINE V AtLeast(V x, V low) {
  return HWY_ARCH_X86 ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
}
HWY_INLINE V AtMost(V x, V high) {
  return HWY_ARCH_X86 ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
}
HWY_INLINE V Clamped(V x, float low, float high) {
  return AtMost(AtLeast(x, Splat(low)), Splat(high));
}

#if HWY_TARGET == HWY_AVX3
// Each lane of `a` and `b` holds two bfloat16 numbers, and both products are added to the sum's.
// Denormal factors and sums count as zero. It needs Isa::kAvx512Bf16, which the compiler must not
// assume of the code around it.
HWY_INLINE V AddPairProducts(V a, V b, V sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  return sum;
}
#endif

// NaN in either operand wins.
HWY_INLINE V Maximum(V a, V b) { return hn::IfThenElse(hn::IsNaN(b), b, AtLeast(a, b)); }
HWY_INLINE V Minimum(V a, V b) { return hn::IfThenElse(hn::IsNaN(b), b, AtMost(a, b)); }

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
