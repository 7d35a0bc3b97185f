// Chooses the instruction sets that Highway compiles for. Include it before any Highway header.
#ifndef BACKENDS_CPU_KERNELS_TARGETS_H_
#define BACKENDS_CPU_KERNELS_TARGETS_H_

// The kernels size their register tiles at compile time, so scalable vectors are left out.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))

#include <type_traits>

#include "backends/cpu/kernels/kernels.h"

namespace geartrain::cpu {

template <typename Function>
Function* Variant(Isa isa, std::type_identity_t<Function*> avx512,
                  std::type_identity_t<Function*> avx2, Function* baseline) {
  if (isa >= Isa::kAvx512 && avx512 != nullptr) return avx512;
  return isa >= Isa::kAvx2 && avx2 != nullptr ? avx2 : baseline;
}

}  // namespace geartrain::cpu

// The copy of a function that was compiled for `isa`. Highway's own dispatch is one setting for the
// whole process, which we share with other libraries.
#define GT_VARIANT_FOR_ISA(isa, function) \
  Variant(isa, HWY_CHOOSE_AVX3(function), HWY_CHOOSE_AVX2(function), &HWY_STATIC_DISPATCH(function))

#endif  // BACKENDS_CPU_KERNELS_TARGETS_H_
