// Measures the most that the device's threads can compute, and read from memory.
#ifndef BACKENDS_CPU_CEILINGS_H_
#define BACKENDS_CPU_CEILINGS_H_

#include "absl/status/status.h"
#include "backends/cpu/device.h"
#include "geartrain/plugin_abi.h"

namespace geartrain::cpu {

absl::Status MeasureCeilings(const Device& device, gt_ceilings& ceilings);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_CEILINGS_H_
