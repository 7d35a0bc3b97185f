#include "core/runtime/lockstep.h"

#include <algorithm>
#include <utility>

#include "core/base/cancel.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

// In the units of CostOf. Steps below the first hardly gain from threads of their own. Beyond the
// second, a stretch would keep a call from being cancelled.
constexpr double kSmallStretch = 256 << 10;
constexpr double kLongStretch = 64 << 20;

}  // namespace

Cursor::~Cursor() { FreeStatus(failure_); }

absl::Status Cursor::Finish() {
  if (failure_ != nullptr) return StepError(plan_.steps[step_], std::exchange(failure_, nullptr));
  RunCopies(plan_.result_copies);
  return absl::OkStatus();
}

void Cursor::Survey() {
  stretch_cost_ = 0;
  for (stretch_end_ = step_; failure_ == nullptr && stretch_end_ < plan_.steps.size();
       ++stretch_end_) {
    if (plan_.steps[stretch_end_].kernel.shared_weights() != nullptr) break;
    stretch_cost_ +=
        plan_.step_infos[stretch_end_].waits ? kLongStretch : plan_.CostOf(stretch_end_);
  }
}

void Cursor::RunStretch(bool may_poll) {
  while (failure_ == nullptr && step_ < stretch_end_)
    EndStep(Call(plan_.steps[step_], next_, may_poll));
}

void Cursor::EndStep(gt_status* failure) {
  failure_ = failure;
  if (failure == nullptr) Poison(step_++);
}

bool Lockstep::Advance(absl::Span<Cursor* const> calls, bool may_poll) {
  if (std::ranges::all_of(calls, &Cursor::ended)) return false;
  chosen_.reserve(calls.size());
  arguments_.reserve(calls.size());
  RunStretches(calls, may_poll);
  // Plans may order their meetings differently. Whoever is behind goes first, and so catches up.
  const Cursor* first = nullptr;
  for (const Cursor* call : calls) {
    if (!call->ended() && (first == nullptr || call->meetings_ < first->meetings_)) first = call;
  }
  if (first != nullptr && !WasCancelled()) Meet(*first, calls, may_poll);
  return true;
}

// Stretches that can be shared out evenly take a thread each, and the others all threads in turn.
void Lockstep::RunStretches(absl::Span<Cursor* const> calls, bool may_poll) {
  const Device& device = *calls[0]->plan_.device;
  double total = 0;
  for (Cursor* call : calls) {
    call->Survey();
    total += call->stretch_cost_;
  }
  const double even_share = std::clamp(total / device.threads(), kSmallStretch, kLongStretch - 1);
  chosen_.clear();
  for (Cursor* call : calls) {
    if (call->stretch_cost_ > even_share) {
      call->RunStretch(may_poll);
    } else if (call->stretch_cost_ > 0) {
      chosen_.push_back(call);
    }
  }
  if (chosen_.empty()) return;
  device.RunInParallel(chosen_.size(),
                       [&](size_t i) { chosen_[i]->RunStretch(/*may_poll=*/false); });
}

void Lockstep::Meet(const Cursor& first, absl::Span<Cursor* const> calls, bool may_poll) {
  const Kernel& kernel = first.kernel();
  size_t scratch_bytes = 0;
  chosen_.clear();
  for (Cursor* call : calls) {
    if (call->ended() || call->kernel().shared_weights() != kernel.shared_weights()) continue;
    chosen_.push_back(call);
    ++call->meetings_;
    scratch_bytes = std::min(scratch_bytes + call->kernel().together_bytes(), 2 * kMaxBytes);
  }
  // Without memory to meet in, they still get their results.
  if (chosen_.size() == 1 || !scratch_.Grow(scratch_bytes).ok()) {
    for (Cursor* call : chosen_)
      call->EndStep(call->Call(call->plan_.steps[call->step_], call->next_, may_poll));
    return;
  }
  arguments_.clear();
  for (Cursor* call : chosen_) {
    const Step& step = call->plan_.steps[call->step_];
    void* workspace = call->Bind(step, call->next_);
    arguments_.push_back(
        step.kernel.CallOf(call->arguments_, call->arguments_ + step.operand_count, workspace));
  }
  gt_status* failure = nullptr;
  const auto run = [&] { failure = kernel.RunTogether(arguments_, scratch_.data()); };
  may_poll ? RunLongStep(run) : run();
  for (Cursor* call : chosen_)
    call->EndStep(failure != nullptr ? NewStatus(failure->code, failure->message) : nullptr);
  FreeStatus(failure);
}

}  // namespace geartrain
