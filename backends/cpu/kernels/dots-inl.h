// The ways in which processors multiply integers. Each unit's Add multiplies the four bytes or two
// words in a lane of the weights by those of the elements, and adds the products to the lane's sum.
// Highway includes this file once for each instruction set.
#if defined(BACKENDS_CPU_KERNELS_DOTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKENDS_CPU_KERNELS_DOTS_INL_H_
#undef BACKENDS_CPU_KERNELS_DOTS_INL_H_
#else
#define BACKENDS_CPU_KERNELS_DOTS_INL_H_
#endif

#include <cstdint>

#include "backends/cpu/kernels/integer.h"
#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {

inline constexpr hn::RebindToSigned<Floats> kInts;
inline constexpr hn::Repartition<int16_t, Floats> kWords;
inline constexpr hn::Repartition<uint16_t, Floats> kUnsignedWords;
using Ints = hn::Vec<decltype(kInts)>;

// Hides a value from the compiler, which would otherwise reorder integer sums until they no longer
// fit in the registers.
HWY_INLINE Ints Concealed(Ints x) {
#if HWY_ARCH_X86
  auto raw = x.raw;
  asm volatile("" : "+v"(raw));
  x.raw = raw;
#elif HWY_TARGET == HWY_NEON_WITHOUT_AES
  auto raw = x.raw;
  asm volatile("" : "+w"(raw));
  x.raw = raw;
#endif
  return x;
}

template <Dot kKind>
struct SumsIn32Bits {
  static constexpr Dot kDot = kKind;
  static HWY_INLINE Ints Whole(Ints sum) { return sum; }
};

struct PlainWords : SumsIn32Bits<Dot::kWords> {
  static HWY_INLINE Ints Add(Ints weights, Ints elements, Ints sum) {
    sum = hn::Add(sum, hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kWords, weights),
                                               hn::BitCast(kWords, elements)));
    return Concealed(sum);
  }
};

// Highway has no target for just these extensions, so the instructions are spelled out.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

struct PlainBytes {
  static constexpr Dot kDot = Dot::kHalfChunks;
  // The halves may wrap round on the way, as long as they end in range.
  static HWY_INLINE Ints Add(Ints weights, Ints elements, Ints sum) {
    const auto pairs =
        hn::SatWidenMulPairwiseAdd(kWords, hn::BitCast(hn::Repartition<uint8_t, Floats>(), weights),
                                   hn::BitCast(hn::Repartition<int8_t, Floats>(), elements));
    sum = hn::BitCast(kInts, hn::Add(hn::BitCast(kWords, sum), pairs));
    return Concealed(sum);
  }
  static HWY_INLINE Ints Whole(Ints sum) {
    return hn::WidenMulPairwiseAdd(kInts, hn::BitCast(kWords, sum), hn::Set(kWords, 1));
  }
};

// AVX-VNNI is the same instructions in another encoding.
#undef GT_VNNI
#if HWY_TARGET == HWY_AVX2
#define GT_VNNI(name) "%{vex%} " name " %2, %1, %0"
#else
#define GT_VNNI(name) name " %2, %1, %0"
#endif

struct DotWords : SumsIn32Bits<Dot::kWords> {
  static HWY_INLINE Ints Add(Ints weights, Ints elements, Ints sum) {
    auto raw = sum.raw;
    asm(GT_VNNI("vpdpwssd") : "+v"(raw) : "v"(weights.raw), "v"(elements.raw));
    return Ints{raw};
  }
};

struct DotBytes : SumsIn32Bits<Dot::kBytes> {
  static HWY_INLINE Ints Add(Ints weights, Ints elements, Ints sum) {
    auto raw = sum.raw;
    asm(GT_VNNI("vpdpbusd") : "+v"(raw) : "v"(weights.raw), "v"(elements.raw));
    return Ints{raw};
  }
};

#elif HWY_TARGET == HWY_NEON_WITHOUT_AES

using PlainBytes = PlainWords;
using DotWords = PlainWords;

struct DotBytes : SumsIn32Bits<Dot::kBytes> {
  static HWY_INLINE Ints Add(Ints weights, Ints elements, Ints sum) {
    auto raw = sum.raw;
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
        : "+w"(raw)
        : "w"(weights.raw), "w"(elements.raw));
    return Ints{raw};
  }
};

#else

using PlainBytes = PlainWords;
using DotWords = PlainWords;
using DotBytes = PlainWords;

#endif

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
