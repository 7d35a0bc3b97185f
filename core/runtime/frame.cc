#include "core/runtime/frame.h"

#include <cstring>

#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/base/trace.h"

namespace geartrain {

void* Frame::Bind(const Step& step, const Location*& next) const {
  const size_t count = size_t{step.operand_count} + step.result_count;
  for (size_t i = 0; i <= count; ++i) arguments_[i] = Resolve(next[i]);
  next += count + 1;
  return arguments_[count];
}

gt_status* Frame::Call(const Step& step, const Location*& next, bool may_poll) const {
  void* workspace = Bind(step, next);
  if (step.saves) {
    void* record = Resolve(plan_.undoable[*saved_].record);
    if (gt_status* failure = step.kernel.Save(arguments_, record)) return failure;
    ++*saved_;
  }
  if (step.polls && may_poll) return CallAndPoll(step, workspace);
  return step.kernel.Run(arguments_, arguments_ + step.operand_count, workspace);
}

gt_status* Frame::CallAndPoll(const Step& step, void* workspace) const {
  gt_status* failure = nullptr;
  RunLongStep(
      [&] { failure = step.kernel.Run(arguments_, arguments_ + step.operand_count, workspace); });
  const absl::Status status = Poll();
  if (status.ok()) return failure;
  FreeStatus(failure);
  return NewStatus(status.raw_code(), status.message());
}

absl::Status Frame::StepError(const Step& step, gt_status* status) const {
  const StepInfo& info = plan_.step_infos[&step - plan_.steps.data()];
  return Annotate(AdoptStatus(status), absl::StrCat(info.op, SourceSuffix(info.source)));
}

void Frame::RollBack() const {
  while (*saved_ > 0) {
    const UndoableStep& last = plan_.undoable[--*saved_];
    plan_.steps[last.step].kernel.Restore(Resolve(last.record), Resolve(last.state));
  }
}

void Frame::PoisonArena() const {
  if (!plan_.poisoned.empty()) std::memset(bases_[kArenaBase], kPoison, plan_.arena_bytes);
}

void Frame::Poison(size_t step) const {
  if (plan_.poisoned.empty()) return;
  for (const int32_t dead : plan_.poisoned[step]) {
    const PlanTensor& tensor = plan_.tensors[dead];
    std::memset(bases_[kArenaBase] + tensor.offset, kPoison, tensor.footprint);
  }
}

absl::Status Frame::RunWatched(int64_t* times, SkippedWork* skipped) const {
  Rendezvous* rendezvous = plan_.rendezvous;
  if (rendezvous != nullptr) {
    GT_RETURN_IF_ERROR(rendezvous->BeforeFirstStep(plan_, [&](size_t i) {
      return Block::Lend(bases_[Plan::InputBase(i)], plan_.inputs[i].type.bytes());
    }));
  }
  PoisonArena();
  const Location* next = plan_.locations.data();
  absl::Status status;
  for (size_t index = 0;; ++index) {
    if (index == plan_.first_final_step)
      GT_RETURN_IF_ERROR(rendezvous != nullptr ? rendezvous->BeforeCommit(plan_, status) : status);
    if (times != nullptr) times[index] = TraceClock();
    if (index == plan_.steps.size()) return status;
    const Step& step = plan_.steps[index];
    // After a failure the other ranks still wait for this one's part in each collective.
    if (!status.ok() && !plan_.step_infos[index].communicates) {
      next += size_t{step.operand_count} + step.result_count + 1;
    } else if (gt_status* failure = Call(step, next)) {
      status.Update(StepError(step, failure));
    } else if (skipped != nullptr) {
      // The workspace is the last of a step's locations.
      skipped[index] = step.kernel.Skipped(Resolve(next[-1]));
    }
    Poison(index);
  }
}

absl::Status Frame::Run() const {
  if (!plan_.poisoned.empty() || plan_.rendezvous != nullptr) {
    GT_RETURN_IF_ERROR(RunWatched(nullptr));
  } else {
    const Location* next = plan_.locations.data();
    for (const Step& step : plan_.steps) {
      if (gt_status* failure = Call(step, next)) return StepError(step, failure);
    }
  }
  RunCopies(plan_.result_copies);
  return absl::OkStatus();
}

void Frame::RunCopies(const std::vector<Copy>& copies) const {
  for (const Copy& copy : copies) std::memcpy(Resolve(copy.to), Resolve(copy.from), copy.bytes);
}

}  // namespace geartrain
