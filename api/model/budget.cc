#include "api/model/budget.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>

#include "core/base/cancel.h"
#include "core/base/fork.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

// A plan's report and recomputation both leave out the plan's own lists, so a budget that they
// meet must not be refused for those.
size_t MarginForPlans(uint64_t limit) { return std::max<size_t>(size_t{4} << 20, limit / 16); }

}  // namespace

size_t Budget::Kept() {
  if (const uint64_t compiled = plans_.PlansCompiled(); compiled != counted_at_) {
    held_ = plans_.Count();
    counted_at_ = compiled;
  }
  return held_.weights_bytes + held_.plans_bytes + sessions_bytes_;
}

size_t Budget::RoomBeside(size_t bytes) { return limit_ - std::min(limit_, Kept() + bytes); }

bool Budget::DropPlan() {
  if (!plans_.DropPlan()) return false;
  counted_at_ = 0;
  return true;
}

absl::Status Budget::CheckFits(size_t more, const char* what) {
  const size_t total = Kept() + more;
  if (total - std::min(held_.plans_bytes, MarginForPlans(limit_)) <= limit_)
    return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "with ", what, " the model needs ", total, " bytes (weights ", held_.weights_bytes,
      ", plans ", held_.plans_bytes, ", sessions ", sessions_bytes_.load(), ", and ", more,
      " more), but memory_budget is ", limit_));
}

absl::Status Budget::Admit(Callers::Loan& loan, CallNeed need, size_t least) {
  GT_RETURN_IF_ERROR(turn_.Take());
  const std::scoped_lock lock(std::adopt_lock, turn_);
  while (true) {
    const bool alone = !callers_.AnyLent();
    if (loan.TryTake(need, RoomBeside(0))) return absl::OkStatus();
    if (alone && !DropPlan()) break;
    GT_RETURN_IF_ERROR(Poll());
    const ForkWindow window;
    if (!alone) std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  GT_RETURN_IF_ERROR(CheckFits(least, "this call"));
  loan.TryTake(need);
  return absl::OkStatus();
}

bool Budget::TryAdmit(Callers::Loan& loan, CallNeed need) {
  const std::unique_lock lock(turn_, std::try_to_lock);
  return lock && loan.TryTake(need, RoomBeside(0));
}

void Budget::MakeRoom(size_t bytes) {
  if (limit_ == 0) return;
  const std::scoped_lock lock(turn_);
  while (Kept() + bytes > limit_ && DropPlan()) {
  }
}

absl::Status Budget::AddSession(size_t bytes, size_t least) {
  if (limit_ == 0 || bytes == 0) {
    sessions_bytes_ += bytes;
    return absl::OkStatus();
  }
  MakeRoom(bytes + least);
  const std::scoped_lock lock(turn_);
  GT_RETURN_IF_ERROR(CheckFits(bytes + least, "another session and a call"));
  callers_.ShrinkTo(RoomBeside(bytes));
  sessions_bytes_ += bytes;
  return absl::OkStatus();
}

}  // namespace geartrain
