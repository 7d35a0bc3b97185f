#include "core/base/cancel.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/base/fork.h"
#include "core/base/reserve.h"

namespace geartrain {
namespace {

struct Work {
  const gt_canceller* canceller;
  bool cancelled = false;
  bool repeatable = true;
  bool in_place = false;
  bool plugin_may_poll = false;
};

struct CallingThread {
  const gt_canceller* canceller;
  Work* work;
};
thread_local CallingThread calling = {};

absl::Status CancelledByCaller() { return absl::CancelledError("the call was cancelled"); }

bool AskWhetherCancelled() {
  Work* work = calling.work;
  if (work == nullptr) return false;
  if (work->cancelled) return true;
  const gt_canceller* canceller = work->canceller;
  if (ForkIsWaiting() ? work->in_place : canceller == nullptr) return false;
  CallOut([&] {
    work->cancelled =
        canceller != nullptr && canceller->requested(canceller->user, work->repeatable) != 0;
  });
  return work->cancelled;
}

}  // namespace

const gt_canceller* SetCanceller(const gt_canceller* canceller) {
  return std::exchange(calling.canceller, canceller);
}

absl::Status Cancellable(absl::FunctionRef<absl::Status()> work) {
  CallingThread& thread = calling;
  const bool usable = thread.canceller != nullptr && thread.canceller->requested != nullptr;
  Work outermost = {usable ? thread.canceller : nullptr};
  const absl::Cleanup restore = [&thread, outer = thread.work] { thread.work = outer; };
  if (thread.work == nullptr) thread.work = &outermost;
  absl::Status status = work();
  return thread.work->cancelled ? CancelledByCaller() : std::move(status);
}

absl::Status Poll() { return AskWhetherCancelled() ? CancelledByCaller() : MemoryReserve::Check(); }

bool WasCancelled() { return calling.work != nullptr && calling.work->cancelled; }

void NoteWorkIsShared() {
  if (calling.work != nullptr) calling.work->repeatable = false;
}

void NoteWorkIsInPlace() {
  if (calling.work == nullptr) return;
  calling.work->repeatable = false;
  calling.work->in_place = true;
}

void LetPluginPoll(absl::FunctionRef<void()> call) {
  Work* work = calling.work;
  if (work == nullptr) return call();
  const absl::Cleanup restore = [work, outer = std::exchange(work->plugin_may_poll, true)] {
    work->plugin_may_poll = outer;
  };
  call();
}

void RunLongStep(absl::FunctionRef<void()> step) {
  if (calling.work == nullptr || calling.work->in_place) return LetPluginPoll(step);
  const ForkWindow window;
  LetPluginPoll(step);
}

bool PollForPlugin() {
  return calling.work != nullptr && calling.work->plugin_may_poll && AskWhetherCancelled();
}

void CallOut(absl::FunctionRef<void()> callback) {
  const ForkWindow window;
  const absl::Cleanup restore = [work = std::exchange(calling.work, nullptr)] {
    calling.work = work;
  };
  callback();
}

}  // namespace geartrain
