// The unit of work that a back end prepares.
#ifndef GEARTRAIN_SDK_STEP_H_
#define GEARTRAIN_SDK_STEP_H_

#include <cstddef>
#include <cstdint>

#include "geartrain/sdk/status.h"

namespace geartrain::sdk {

// See gt_step for what a step may assume. It keeps no Node, Value or constant's data pointer.
class Step {
 public:
  virtual ~Step() = default;
  virtual Status Run(const void* const* operands, void* const* results, void* workspace) const = 0;
  // Lives as long as the step.
  virtual const char* kernel() const = 0;
  virtual size_t workspace_bytes() const { return 0; }
  virtual double flops() const { return 0; }
  virtual uint64_t in_place_operands() const { return 0; }
  virtual bool queued() const { return false; }
};

class Queue;

// The step of an accelerator, which is never Run.
class QueuedStep : public Step {
 public:
  virtual Status Enqueue(Queue& queue, const void* const* operands, void* const* results,
                         void* workspace) const = 0;
  bool queued() const final { return true; }

 private:
  Status Run(const void* const*, void* const*, void*) const final {
    return {GT_INTERNAL, "this step needs a queue"};
  }
};

}  // namespace geartrain::sdk

#endif  // GEARTRAIN_SDK_STEP_H_
