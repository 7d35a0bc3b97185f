// Loops that do nothing but multiply and add, or nothing but read.
#include <cstdint>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/ceilings.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSums = kRegisters - 4;

template <V (*MultiplyAndAdd)(V sum, V factor)>
float Compute(int64_t rounds) {
  V sums[kSums];
  GT_UNROLL for (int i = 0; i < kSums; ++i) sums[i] = Splat(static_cast<float>(i));
  const V factor = Splat(1 / static_cast<float>(rounds + 2));
  for (int64_t round = 0; round < rounds; ++round) {
    GT_UNROLL for (V& sum : sums) sum = MultiplyAndAdd(sum, factor);
  }
  GT_UNROLL for (int i = 1; i < kSums; ++i) sums[0] = hn::Add(sums[0], sums[i]);
  return hn::GetLane(sums[0]);
}

HWY_INLINE V InFloat32(V sum, V factor) { return hn::MulAdd(sum, factor, factor); }

#if HWY_TARGET == HWY_AVX3
HWY_INLINE V InBfloat16(V sum, V /*factor*/) {
  const V ones = hn::BitCast(kFloats, hn::Set(hn::Repartition<uint16_t, Floats>(), 0x3F80));
  return AddPairProducts(ones, ones, sum);
}
#endif

// Several streams keep more requests in flight than one does.
float Read(const float* x, int64_t count) {
  constexpr int kStreams = 4;
  V sums[kStreams] = {Zeros(), Zeros(), Zeros(), Zeros()};
  const int64_t length = count / kStreams;
  for (int64_t i = 0; i < length; i += kLanes) {
    GT_UNROLL for (int k = 0; k < kStreams; ++k) sums[k] =
        hn::Add(sums[k], Load(x + k * length + i));
  }
  return hn::ReduceSum(kFloats, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

}  // namespace

CeilingKernels MakeCeilingKernels() {
  CeilingKernels kernels = {2 * kLanes * kSums, &Compute<InFloat32>, &Read};
#if HWY_TARGET == HWY_AVX3
  kernels.bfloat16_flops_per_round = 2 * kernels.flops_per_round;
  kernels.compute_bfloat16 = &Compute<InBfloat16>;
#endif
  return kernels;
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
CeilingKernels CeilingKernelsFor(Isa isa) {
  using Table = CeilingKernels;
  const Table all = GT_VARIANT_FOR_ISA(isa, MakeCeilingKernels)();
  return isa == Isa::kAvx512Bf16 ? all : Table{all.flops_per_round, all.compute, all.read};
}
}  // namespace geartrain::cpu
#endif
