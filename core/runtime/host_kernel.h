// Runs a kernel on host memory in the middle of an accelerator's plan.
#ifndef CORE_RUNTIME_HOST_KERNEL_H_
#define CORE_RUNTIME_HOST_KERNEL_H_

#include <cstddef>
#include <vector>

#include "core/base/memory.h"
#include "core/plugin/device.h"

namespace geartrain {

struct HostCall {
  Kernel kernel;
  // One with bytes is a constant, and one of size 0 is not read. The rest come from the device.
  std::vector<Block> operands;
  std::vector<size_t> result_bytes;
};

// It waits for the queue, and allocates host memory in each call.
Kernel MakeHostKernel(HostCall call, const Accelerator& device);

}  // namespace geartrain

#endif  // CORE_RUNTIME_HOST_KERNEL_H_
