// What a model holds between calls, and how that and its calls keep to memory_budget.
#ifndef API_MODEL_BUDGET_H_
#define API_MODEL_BUDGET_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "api/model/callers.h"
#include "core/base/turn.h"

namespace geartrain {

// The part of a model that a budget may shrink.
class PlanKeeper {
 public:
  struct Held {
    size_t weights_bytes = 0;  // With the model's own state.
    size_t plans_bytes = 0;
  };

  virtual ~PlanKeeper() = default;
  // Grows whenever Count may have changed.
  virtual uint64_t PlansCompiled() const = 0;
  virtual Held Count() const = 0;
  // Drops the least recently used plan that no call is using. False if there is none to spare.
  virtual bool DropPlan() = 0;
};

// Thread-safe. A limit of 0 is none.
class Budget {
 public:
  Budget(uint64_t limit, PlanKeeper& plans, Callers& callers)
      : limit_(limit), plans_(plans), callers_(callers) {}

  uint64_t limit() const { return limit_; }
  size_t sessions_bytes() const { return sessions_bytes_; }

  // Takes the loan once there is room: it frees idle memory, waits for other calls, and then drops
  // plans. `least` is the bytes of the call's arena and results, without which it cannot run.
  absl::Status Admit(Callers::Loan& loan, CallNeed need, size_t least);
  // Takes it only if there is room now, and no call is waiting for some.
  bool TryAdmit(Callers::Loan& loan, CallNeed need);
  // Drops plans until `bytes` more would fit.
  void MakeRoom(size_t bytes);
  // Fails unless a call that needs `least` could still run beside the session's state.
  absl::Status AddSession(size_t bytes, size_t least);
  void RemoveSession(size_t bytes) { sessions_bytes_ -= bytes; }

 private:
  // The turn is held for these.
  size_t Kept();
  size_t RoomBeside(size_t bytes);
  bool DropPlan();
  absl::Status CheckFits(size_t more, const char* what);

  const uint64_t limit_;
  PlanKeeper& plans_;
  Callers& callers_;
  std::atomic<size_t> sessions_bytes_ = 0;

  Turn turn_;  // Held while a call waits, so that small calls cannot starve a large one.
  uint64_t counted_at_ = 0;
  PlanKeeper::Held held_;
};

}  // namespace geartrain

#endif  // API_MODEL_BUDGET_H_
