#include "backends/cpu/kernels/targets.h"

#include "hwy/targets.h"

namespace geartrain::cpu {

bool IsAvailable(Isa isa) {
  if (isa == Isa::kBaseline) return true;
#if HWY_ARCH_X86
  return (hwy::SupportedTargets() & (isa == Isa::kAvx512 ? HWY_AVX3 : HWY_AVX2)) != 0;
#else
  return false;
#endif
}

}  // namespace geartrain::cpu
