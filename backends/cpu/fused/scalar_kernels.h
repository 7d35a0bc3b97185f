// Plain loops for the elementwise ops that have no vector kernel: copies, and the arithmetic on
// indices and masks that models do beside their real work. Any strides will do.
#ifndef BACKENDS_CPU_FUSED_SCALAR_KERNELS_H_
#define BACKENDS_CPU_FUSED_SCALAR_KERNELS_H_

#include <string_view>

#include "backends/cpu/kernels/kernels.h"
#include "geartrain/types.h"

namespace geartrain::cpu {

// Null for what is left to the fallback back end.
TileKernel FindScalarKernel(std::string_view op, gt_dtype operand_dtype, gt_dtype result_dtype);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_FUSED_SCALAR_KERNELS_H_
