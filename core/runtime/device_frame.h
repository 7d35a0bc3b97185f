// Adds a plan's steps to an accelerator's queue.
#ifndef CORE_RUNTIME_DEVICE_FRAME_H_
#define CORE_RUNTIME_DEVICE_FRAME_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "core/runtime/frame.h"

namespace geartrain {

class DeviceFrame : private Frame {
 public:
  DeviceFrame(const Plan& plan, std::byte* const* bases, void** arguments, Queue queue)
      : Frame(plan, bases, arguments), queue_(queue) {}

  using Frame::Resolve;

  // Calls the plan's rendezvous, if it has one.
  absl::Status BeforeFirstStep() const;
  // From `first` up to `end`. With `times`, as in Frame::RunWatched, it waits for each step.
  absl::Status EnqueueSteps(size_t first, size_t end, int64_t* times = nullptr) const;
  absl::Status EnqueueCopies(const std::vector<Copy>& copies) const;

 private:
  absl::Status Poison(size_t step) const;

  Queue queue_;
};

}  // namespace geartrain

#endif  // CORE_RUNTIME_DEVICE_FRAME_H_
