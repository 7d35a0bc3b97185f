// Runs plans.
#ifndef CORE_RUNTIME_EXECUTOR_H_
#define CORE_RUNTIME_EXECUTOR_H_

#include <cstddef>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "core/base/memory.h"
#include "core/runtime/plan.h"
#include "geartrain/geartrain.h"

namespace geartrain {

// The memory of one call at a time, on any plan. It only grows, so that once it has run a plan it
// allocates nothing but results. The inputs must have the plan's types.
class Executor {
 public:
  // On failure nothing has changed: not the outputs, the inputs or the states.
  absl::Status Run(const Plan& plan, absl::Span<const gt_tensor> inputs,
                   absl::Span<const Block> states, gt_tensor* outputs);

  // Gives each step's seconds. It drops the results and applies no update.
  absl::Status Profile(const Plan& plan, absl::Span<const gt_tensor> inputs,
                       absl::Span<const Block> states, std::vector<double>& seconds);

 private:
  absl::Status Begin(const Plan& plan, absl::Span<const gt_tensor> inputs,
                     absl::Span<const Block> states);
  absl::Status BindInputs(const Plan& plan, absl::Span<const gt_tensor> inputs);
  // Runs a step whose locations start at `next`, and moves that past them.
  gt_status* RunStep(const Step& step, const Location*& next);
  void RunCopies(const std::vector<Copy>& copies) const;
  std::byte* Resolve(const Location& location) const {
    return location.base == kNoBase ? location.address : bases_[location.base] + location.offset;
  }
  void DropResults();

  Block arena_;
  Block staging_;  // For the inputs that are not packed.
  std::vector<std::byte*> bases_;
  std::vector<void*> arguments_;
  std::vector<gt_tensor> results_;
};

}  // namespace geartrain

#endif  // CORE_RUNTIME_EXECUTOR_H_
