// Runs plans on callers' tensors.
#ifndef CORE_RUNTIME_EXECUTOR_H_
#define CORE_RUNTIME_EXECUTOR_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "core/base/memory.h"
#include "core/runtime/device_executor.h"
#include "core/runtime/frame.h"
#include "core/runtime/lockstep.h"
#include "core/runtime/plan.h"
#include "core/runtime/scratch.h"
#include "geartrain/types.h"

namespace geartrain {

// The memory of one call at a time, on any plan. Until it is trimmed it only grows, so that once it
// has run a plan it allocates nothing but results. The inputs must have the plan's types.
class Executor {
 public:
  // On failure nothing has changed: not the outputs, the inputs or the states.
  absl::Status Run(const Plan& plan, absl::Span<const gt_tensor> inputs,
                   absl::Span<const Block> states, gt_tensor* outputs);
  // The same, with outputs that the caller has made room for.
  absl::Status RunInto(const Plan& plan, absl::Span<const gt_tensor> inputs,
                       absl::Span<const Block> states, absl::Span<const gt_tensor> outputs);

  // Gives the TraceClock at the start of each step and at the end of the last. It drops the
  // results, and applies no update but those that the steps make and cannot undo. `skipped` is as
  // in Frame::RunWatched.
  absl::Status Profile(const Plan& plan, absl::Span<const gt_tensor> inputs,
                       absl::Span<const Block> states, std::vector<int64_t>& times,
                       SkippedWork* skipped);

  // Who runs the steps of the next call on the host. Null leaves them to this executor.
  void set_company(Company* company) { company_ = company; }
  // Takes back what the call in flight has written into its states. Only a forked child, which
  // lacks the thread of that call, need ask.
  void RollBack();

  size_t bytes() const {
    return arena_.size() + staging_.size() + lockstep_.bytes() + on_device_.bytes();
  }
  // As Scratch::Trim.
  void Trim();

 private:
  absl::Status Begin(const Plan& plan, absl::Span<const gt_tensor> inputs,
                     absl::Span<const Block> states, absl::Span<const gt_tensor> outputs);
  Frame CurrentFrame() { return {*plan_, bases_.data(), arguments_.data(), &saved_}; }
  absl::Status BindInputs(const Plan& plan, absl::Span<const gt_tensor> inputs);

  Scratch arena_;
  Scratch staging_;  // For the inputs that are not packed.
  std::vector<std::byte*> bases_;
  std::vector<void*> arguments_;
  std::vector<gt_tensor> results_;
  const Plan* plan_ = nullptr;  // Of the call in flight, with how many of its steps have saved.
  size_t saved_ = 0;
  Company* company_ = nullptr;
  Lockstep lockstep_;
  DeviceExecutor on_device_;
};

// The results of a call, which are freed unless they are given away.
class PendingResults {
 public:
  // `storage` is empty, and is lent so that its capacity lasts from call to call.
  explicit PendingResults(std::vector<gt_tensor>& storage) : results_(storage) {}
  PendingResults(const PendingResults&) = delete;
  PendingResults& operator=(const PendingResults&) = delete;
  ~PendingResults();

  absl::Status Allocate(const std::vector<Type>& types);
  // On the plan's device if an input is.
  absl::Status Allocate(const std::vector<Type>& types, const Plan& plan,
                        absl::Span<const gt_tensor> inputs);
  void GiveTo(gt_tensor* outputs);

 private:
  std::vector<gt_tensor>& results_;
};

// Refuses inputs that cannot be read, and changed ones that cannot be written.
absl::Status CheckInputMemory(const Plan& plan, absl::Span<const gt_tensor> inputs);

}  // namespace geartrain

#endif  // CORE_RUNTIME_EXECUTOR_H_
