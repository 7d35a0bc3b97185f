#include "backends/cpu/kernels/targets.h"

#include "hwy/targets.h"

namespace geartrain::cpu {

bool IsAvailable(Isa isa) {
  if (isa == Isa::kBaseline) return true;
  return (hwy::SupportedTargets() & (isa == Isa::kAvx512 ? HWY_AVX3 : HWY_AVX2)) != 0;
}

}  // namespace geartrain::cpu
