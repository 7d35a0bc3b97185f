// Products of bfloat16 matrices, two terms to an instruction.
//
// A pair is as wide as a float32, so the tile and its traffic are those of float32: 24 instructions
// on the two multiplying ports for every 10 loads. That also hides their latency of 6 cycles.
//
// Tests also build this file with GEARTRAIN_EMULATE_PAIRS, which gives every level a slow kernel.
#include <cstdint>
#include <cstring>
#include <limits>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/pairs.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/gemm_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3 || defined(GEARTRAIN_EMULATE_PAIRS)
namespace {

struct PairedTerms {
  using Left = uint16_t;
  using Right = uint32_t;
  using Pairs = hn::RebindToUnsigned<Floats>;
  static constexpr int64_t kCount = 2;

  static HWY_INLINE V LoadLeft(const uint16_t* from) {
    float pair = 0;
    std::memcpy(&pair, from, sizeof(pair));
    return Splat(pair);
  }
  static HWY_INLINE V LoadRight(const uint32_t* from) {
    return hn::BitCast(kFloats, hn::LoadU(Pairs(), from));
  }

  // A run of odd length ends in half a pair. Both sides get a zero, since 0 times NaN is NaN.
  static HWY_INLINE V LoadLastLeft(const uint16_t* from) {
    return hn::BitCast(kFloats, hn::Set(Pairs(), *from));
  }
  static HWY_INLINE V LoadLastRight(const uint32_t* from) {
    return hn::BitCast(kFloats, hn::And(hn::LoadU(Pairs(), from), hn::Set(Pairs(), 0xFFFF)));
  }

#ifdef GEARTRAIN_EMULATE_PAIRS
  static HWY_NOINLINE V AddProducts(V a, V b, V sum) {
    const auto flushed = [](V x) HWY_ATTR {
      return hn::IfThenZeroElse(hn::Lt(hn::Abs(x), Splat(std::numeric_limits<float>::min())), x);
    };
    const auto first = [&](V x) HWY_ATTR {
      return flushed(hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(Pairs(), x))));
    };
    const auto second = [&](V x) HWY_ATTR {
      return flushed(hn::And(x, hn::BitCast(kFloats, hn::Set(Pairs(), 0xFFFF0000))));
    };
    return flushed(hn::MulAdd(first(a), first(b), flushed(hn::MulAdd(second(a), second(b), sum))));
  }
#else
  static HWY_INLINE V AddProducts(V a, V b, V sum) { return AddPairProducts(a, b, sum); }
#endif
};

}  // namespace
#endif

GemmKernel MakePairKernel() {
#ifdef GEARTRAIN_EMULATE_PAIRS
  return &MultiplyTiles<PairedTerms, InSteps<1>>;
#elif HWY_TARGET == HWY_AVX3
  return &MultiplyStreaming<PairedTerms>;
#else
  return nullptr;
#endif
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
GemmKernel PairKernelFor(Isa isa) {
#ifndef GEARTRAIN_EMULATE_PAIRS
  if (isa != Isa::kAvx512Bf16) return nullptr;
#endif
  return GT_VARIANT_FOR_ISA(isa, MakePairKernel)();
}
}  // namespace geartrain::cpu
#endif
