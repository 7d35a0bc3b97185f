// Runs plans on an accelerator.
#ifndef CORE_RUNTIME_DEVICE_EXECUTOR_H_
#define CORE_RUNTIME_DEVICE_EXECUTOR_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "core/runtime/device_frame.h"
#include "core/runtime/scratch.h"
#include "geartrain/types.h"

namespace geartrain {

// The queue and the device memory of one call at a time, on any plan of one device.
class DeviceExecutor {
 public:
  struct Call {
    const Plan& plan;
    // Checked, and each on the host or the plan's device.
    absl::Span<const gt_tensor> inputs;
    absl::Span<const Block> states;
    absl::Span<const gt_tensor> outputs;
    // As in Executor::Profile; null for a real call.
    int64_t* times = nullptr;
  };

  // Returns when the device is done. After a fault in the data nothing has changed.
  absl::Status Run(const Call& call);

  size_t bytes() const { return arena_.size() + staging_.size() + packed_.size(); }
  void Trim();

 private:
  // A plan's work at one set of addresses. It is recorded when those come for the second time, so
  // that libraries have set themselves up, and addresses that never repeat cost nothing.
  struct Recordings {
    std::weak_ptr<void> plan;
    std::vector<std::byte*> bases;
    bool has_run = false;
    std::shared_ptr<void> before_commit;
    std::shared_ptr<void> commit;
  };

  absl::Status Bind(const Call& call);
  absl::Status CopyInputs(const Call& call);
  absl::Status Enqueue(const Call& call, const DeviceFrame& frame);
  absl::Status CopyBack(const Call& call, const DeviceFrame& frame);
  Recordings& RecordingsFor(const Plan& plan);

  std::shared_ptr<Queue> queue_;
  std::list<Recordings> recordings_;  // The first was used last.
  Scratch arena_;
  Scratch staging_;  // For the tensors that are not on the device, or not aligned there.
  Scratch packed_;   // On the host, for an input that has strides.
  std::vector<std::byte*> bases_;
  std::vector<void*> arguments_;
};

}  // namespace geartrain

#endif  // CORE_RUNTIME_DEVICE_EXECUTOR_H_
