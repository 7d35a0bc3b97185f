#include "api/model/callers.h"

#include <algorithm>
#include <utility>

#include "core/base/fork.h"

namespace geartrain {
namespace {

// Less than this is not worth a thread.
constexpr size_t kMinSweptBytes = size_t{8} << 20;

// The last caller is kept through a pause of this many sweeps, since the next call will need it.
constexpr int kPatientSweeps = 3;

size_t HeldBy(const Caller& caller) { return caller.executor.bytes() + caller.padder.bytes(); }

void TrimCaller(Caller& caller) {
  caller.executor.Trim();
  caller.padder.Trim();
}

}  // namespace

bool Callers::Loan::TryTake(CallNeed need, size_t room) {
  Callers& all = callers_;
  const std::scoped_lock lock(all.mutex_);
  all.ForgetParentsCalls();
  while (true) {
    if (all.idle_.empty()) all.idle_.emplace_back();
    Slot& slot = all.idle_.front();
    const size_t bytes = std::max(slot.bytes, need.scratch_bytes) + need.results_bytes;
    if (room == SIZE_MAX || all.bytes_ - slot.bytes + bytes <= room) {
      all.Recount(slot, bytes);
      break;
    }
    if (all.idle_.size() == 1 && slot.bytes <= need.scratch_bytes) return false;
    all.DropLastIdle();
  }
  slot_ = all.idle_.begin();
  all.lent_.splice(all.lent_.begin(), all.idle_, slot_);
  taken_ = true;
  return true;
}

Callers::Loan::~Loan() {
  if (!taken_) return;
  Callers& all = callers_;
  bool needs_sweeps = false;
  {
    const std::scoped_lock lock(all.mutex_);
    if (std::exchange(slot_->missed_sweep, false)) TrimCaller(slot_->caller);
    slot_->idle_sweeps = 0;
    all.Recount(*slot_, HeldBy(slot_->caller));
    all.idle_.splice(all.idle_.begin(), all.lent_, slot_);
    needs_sweeps = all.bytes_ >= kMinSweptBytes && !std::exchange(all.swept_, true);
  }
  if (needs_sweeps && !KeepSweeping(all.weak_from_this())) {
    const std::scoped_lock lock(all.mutex_);
    all.swept_ = false;
  }
}

size_t Callers::bytes() {
  const std::scoped_lock lock(mutex_);
  ForgetParentsCalls();
  return bytes_;
}

bool Callers::AnyLent() {
  const std::scoped_lock lock(mutex_);
  ForgetParentsCalls();
  return !lent_.empty();
}

void Callers::ShrinkTo(size_t room) {
  const std::scoped_lock lock(mutex_);
  ForgetParentsCalls();
  while (bytes_ > room && !idle_.empty()) DropLastIdle();
}

bool Callers::Sweep() {
  const std::scoped_lock lock(mutex_);
  while (idle_.size() > 1 && idle_.back().idle_sweeps > 0) DropLastIdle();
  for (Slot& slot : idle_) {
    const int idle = slot.idle_sweeps;
    slot.idle_sweeps = std::min(idle + 1, kPatientSweeps);
    if (idle == 0 || idle == kPatientSweeps) TrimCaller(slot.caller);
    Recount(slot, HeldBy(slot.caller));
  }
  for (Slot& slot : lent_) slot.missed_sweep = true;
  return swept_ = bytes_ >= kMinSweptBytes;
}

// The threads that made those calls are not in a forked child, and nor is the sweeper. Their
// callers may be half changed, and so are not destroyed.
void Callers::ForgetParentsCalls() {
  if (generation_ == ForkGeneration()) return;
  generation_ = ForkGeneration();
  for (const Slot& slot : lent_) bytes_ -= slot.bytes;
  std::construct_at(&lent_);
  swept_ = false;
}

void Callers::Recount(Slot& slot, size_t bytes) {
  bytes_ += bytes - std::exchange(slot.bytes, bytes);
}

void Callers::DropLastIdle() {
  bytes_ -= idle_.back().bytes;
  idle_.pop_back();
}

}  // namespace geartrain
