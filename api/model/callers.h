// The memory of a model's calls, which is lent to one call at a time and given back when idle.
#ifndef API_MODEL_CALLERS_H_
#define API_MODEL_CALLERS_H_

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>

#include "api/gears/padder.h"
#include "api/model/sweeper.h"
#include "core/runtime/executor.h"

namespace geartrain {

// The memory of one call at a time, which serves every plan.
struct Caller {
  Executor executor;
  Padder padder;
};

// What a call is about to take.
struct CallNeed {
  size_t scratch_bytes = 0;
  size_t results_bytes = 0;
};

// Thread-safe. It is owned by a shared_ptr.
class Callers : public Swept, public std::enable_shared_from_this<Callers> {
  struct Slot {
    Caller caller;
    size_t bytes = 0;     // With the results, while it is lent.
    int idle_sweeps = 0;  // Since it was last used.
    bool missed_sweep = false;
  };

 public:
  // Gives its caller back when it ends.
  class Loan {
   public:
    explicit Loan(Callers& callers) : callers_(callers) {}
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

    // Fails if all callers together would then hold more than `room`, even without the idle ones.
    bool TryTake(CallNeed need, size_t room = SIZE_MAX);
    Caller& operator*() const { return slot_->caller; }

   private:
    Callers& callers_;
    std::list<Slot>::iterator slot_;
    bool taken_ = false;
  };

  size_t bytes();
  bool AnyLent();
  // Frees idle callers until all hold no more than `room`.
  void ShrinkTo(size_t room);
  bool Sweep() override;

 private:
  // The mutex is held for these.
  void ForgetParentsCalls();
  void Recount(Slot& slot, size_t bytes);
  void DropLastIdle();

  std::mutex mutex_;
  // Splicing between lists allocates nothing. The first idle caller's memory is the warmest.
  std::list<Slot> idle_;
  std::list<Slot> lent_;
  size_t bytes_ = 0;
  uint32_t generation_ = 0;
  bool swept_ = false;
};

}  // namespace geartrain

#endif  // API_MODEL_CALLERS_H_
