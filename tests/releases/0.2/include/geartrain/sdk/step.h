// The unit of work that a back end prepares.
#ifndef GEARTRAIN_SDK_STEP_H_
#define GEARTRAIN_SDK_STEP_H_

#include <cstddef>
#include <cstdint>

#include "geartrain/plugin_abi.h"
#include "geartrain/sdk/status.h"

namespace geartrain::sdk {

struct SharedWeights {
  const void* address = nullptr;  // Null for none.
  size_t bytes = 0;
  size_t together_bytes = 0;
};

struct Work {
  double flops = 0;
  double bytes = 0;
};

// See gt_step for what a step may assume. It keeps no Node, Value or constant's data pointer.
class Step {
 public:
  virtual ~Step() = default;
  virtual Status Run(const void* const* operands, void* const* results, void* workspace) const = 0;
  // Lives as long as the step.
  virtual const char* kernel() const = 0;
  virtual size_t workspace_bytes() const { return 0; }
  virtual double flops() const { return 0; }
  // What the call that left this workspace did not have to do.
  virtual Work Skipped(const void* /*workspace*/) const noexcept { return {}; }
  virtual uint64_t in_place_operands() const { return 0; }
  virtual bool queued() const { return false; }

  // For a step that can take several calls at once. The `state` of each is a Step of this back end.
  virtual SharedWeights shared_weights() const { return {}; }
  virtual Status RunTogether(const gt_step_call* /*calls*/, size_t /*count*/,
                             void* /*scratch*/) const {
    return {GT_UNIMPLEMENTED, "this step takes one call at a time"};
  }

  // For a step that can take back what it wrote in place. 0 if it cannot.
  virtual size_t undo_bytes() const { return 0; }
  virtual Status SaveOverwritten(const void* const* /*operands*/, void* /*record*/) const {
    return {};
  }
  virtual void RestoreOverwritten(const void* /*record*/, void* /*result*/) const noexcept {}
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
