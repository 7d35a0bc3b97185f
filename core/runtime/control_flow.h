// The kernels of `loop` and `case`. Each body is a plan of its own, which runs in the kernel's
// workspace. On an accelerator the host reads the condition, and so waits for it.
#ifndef CORE_RUNTIME_CONTROL_FLOW_H_
#define CORE_RUNTIME_CONTROL_FLOW_H_

#include <cstdint>
#include <memory>

#include "core/runtime/plan.h"

namespace geartrain {

Kernel MakeLoopKernel(std::unique_ptr<const Plan> body, uint64_t max_iterations);

// The attributes of a scan_loop.
struct Scanning {
  int64_t length = 0;
  size_t carried = 0;
  size_t sliced = 0;
  bool reverse = false;
};
Kernel MakeScanLoopKernel(std::unique_ptr<const Plan> body, const Scanning& scanning);

Kernel MakeCaseKernel(std::unique_ptr<const Plan> if_true, std::unique_ptr<const Plan> if_false);

}  // namespace geartrain

#endif  // CORE_RUNTIME_CONTROL_FLOW_H_
