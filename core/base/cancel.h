// Lets a caller end long work, which asks now and then whether it is to go on.
#ifndef CORE_BASE_CANCEL_H_
#define CORE_BASE_CANCEL_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "geartrain/types.h"

namespace geartrain {

// Behind gt_set_canceller.
const gt_canceller* SetCanceller(const gt_canceller* canceller);

// Only work inside this can be cancelled. Once a poll has failed, all do, and the outcome is
// CANCELLED whatever a plugin made of it. So the work changes nothing before its last poll.
absl::Status Cancellable(absl::FunctionRef<absl::Status()> work);

// Asks the thread's canceller, and is a ForkWindow.
absl::Status Poll();
// Whether a poll has failed. It asks nobody.
bool WasCancelled();

// The work in progress involves other ranks, so one rank cannot simply call again.
void NoteWorkIsShared();
// It changes state as it goes, so it cannot be done again either, and a fork should wait for it.
void NoteWorkIsInPlace();

// Runs code of the plugin's, which may call PollForPlugin. Elsewhere that does nothing, since a
// lock may be held.
void LetPluginPoll(absl::FunctionRef<void()> call);
// The same for a step that may take long, which a fork need not wait for.
void RunLongStep(absl::FunctionRef<void()> step);
bool PollForPlugin();

// Runs a callback of the program's, which may wait for a thread that forks, or call the library.
void CallOut(absl::FunctionRef<void()> callback);

}  // namespace geartrain

#endif  // CORE_BASE_CANCEL_H_
