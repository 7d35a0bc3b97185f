#include "backends/cpu/kernels/targets.h"

#include <sys/auxv.h>

#include "hwy/targets.h"

namespace geartrain::cpu {

#if HWY_ARCH_X86

bool IsAvailable(Isa isa) {
  switch (isa) {
    case Isa::kBaseline:
      return true;
    case Isa::kNeonDot:
      return false;
    case Isa::kAvx2:
      return (hwy::SupportedTargets() & HWY_AVX2) != 0;
    case Isa::kAvxVnni:
      return IsAvailable(Isa::kAvx2) && __builtin_cpu_supports("avxvnni");
    case Isa::kAvx512:
      return (hwy::SupportedTargets() & HWY_AVX3) != 0;
    case Isa::kAvx512Vnni:
      return IsAvailable(Isa::kAvx512) && __builtin_cpu_supports("avx512vnni");
    case Isa::kAvx512Bf16:
      return IsAvailable(Isa::kAvx512Vnni) && __builtin_cpu_supports("avx512bf16");
  }
  return false;
}

// From Sapphire Rapids on, Intel leaves bfloat16 to AMX, and its vector products are slower than
// those of float32. The same cores brought AVX-512 FP16, which hypervisors hide less often than
// AMX.
bool IsSlow(Isa isa) {
  return isa == Isa::kAvx512Bf16 && __builtin_cpu_is("intel") &&
         __builtin_cpu_supports("avx512fp16");
}

bool GainsFromStreaming() { return __builtin_cpu_is("amdfam17h"); }

#else

bool IsAvailable(Isa isa) {
#if HWY_ARCH_ARM_A64
  if (isa == Isa::kNeonDot) return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
  return isa == Isa::kBaseline;
}

bool IsSlow(Isa /*isa*/) { return false; }
bool GainsFromStreaming() { return false; }

#endif

}  // namespace geartrain::cpu
