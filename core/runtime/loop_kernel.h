// The step of a `loop`: a plan of its own, run in the step's workspace.
#ifndef CORE_RUNTIME_LOOP_KERNEL_H_
#define CORE_RUNTIME_LOOP_KERNEL_H_

#include <cstdint>
#include <memory>

#include "core/plugin/device.h"
#include "core/runtime/plan.h"

namespace geartrain {

Kernel MakeLoopKernel(std::unique_ptr<const Plan> body, uint64_t max_iterations);

}  // namespace geartrain

#endif  // CORE_RUNTIME_LOOP_KERNEL_H_
