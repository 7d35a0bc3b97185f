// Runs a plan's steps on memory that the caller provides.
#ifndef CORE_RUNTIME_FRAME_H_
#define CORE_RUNTIME_FRAME_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "core/runtime/plan.h"

namespace geartrain {

class Frame {
 public:
  // `bases` has plan.base_count() addresses, and `arguments` room for plan.max_step_locations.
  // `saved` counts the undoable steps that have begun, and may be null for a plan that has none.
  Frame(const Plan& plan, std::byte* const* bases, void** arguments, size_t* saved = nullptr)
      : plan_(plan), bases_(bases), arguments_(arguments), saved_(saved) {}

  const Plan& plan() const { return plan_; }

  // Runs every step, and the copies that complete the outputs.
  absl::Status Run() const;
  // Runs the steps alone. `times` is null, or gets the TraceClock before each and after the last.
  // `skipped` is null, or gets an entry for each.
  absl::Status RunWatched(int64_t* times, SkippedWork* skipped = nullptr) const;
  void RunCopies(const std::vector<Copy>& copies) const;
  // Takes back what the undoable steps have written.
  void RollBack() const;

  std::byte* Resolve(const Location& location) const {
    return location.base == kNoBase ? location.address : bases_[location.base] + location.offset;
  }

 protected:
  // NaN in every float type, and -1 in every signed one.
  static constexpr uint8_t kPoison = 0xFF;

  // Resolves the step's locations into `arguments_`, and gives its workspace.
  void* Bind(const Step& step, const Location*& next) const;
  absl::Status StepError(const Step& step, gt_status* status) const;
  gt_status* Call(const Step& step, const Location*& next, bool may_poll = true) const;
  void PoisonArena() const;
  void Poison(size_t step) const;

  const Plan& plan_;
  std::byte* const* bases_;
  void** arguments_;

 private:
  gt_status* CallAndPoll(const Step& step, void* workspace) const;

  size_t* saved_;
};

}  // namespace geartrain

#endif  // CORE_RUNTIME_FRAME_H_
