// Chooses the instruction sets that Highway compiles for. Include it before any Highway header.
#ifndef BACKENDS_CPU_KERNELS_TARGETS_H_
#define BACKENDS_CPU_KERNELS_TARGETS_H_

// The kernels size their register tiles at compile time, so scalable vectors are left out.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))

#include "backends/cpu/kernels/kernels.h"

namespace geartrain::cpu {

template <typename Table>
Table CallVariant(Isa isa, Table (*avx512)(), Table (*avx2)(), Table (*baseline)()) {
  if (isa >= Isa::kAvx512 && avx512 != nullptr) return avx512();
  if (isa >= Isa::kAvx2 && avx2 != nullptr) return avx2();
  return baseline();
}

}  // namespace geartrain::cpu

// Calls the copy of a function that was compiled for `isa`. Highway's own dispatch is one setting
// for the whole process, which we share with other libraries.
#define GT_CALL_FOR_ISA(isa, Table, function)                                   \
  CallVariant<Table>(isa, HWY_CHOOSE_AVX3(function), HWY_CHOOSE_AVX2(function), \
                     &HWY_STATIC_DISPATCH(function))

#endif  // BACKENDS_CPU_KERNELS_TARGETS_H_
