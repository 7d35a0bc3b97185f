// Merges the calls that threads make at the same time, so that they read the weights together.
//
// A thread that finds the cores free *leads*: it runs its call at once. Those that come meanwhile
// wait, and the first of them then leads them all, in lockstep. A *party* is one thread's calls.
#ifndef API_MODEL_MERGER_H_
#define API_MODEL_MERGER_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "core/base/turn.h"
#include "core/runtime/lockstep.h"

namespace geartrain {

// More calls in one lockstep would gain nothing, and each has an arena of its own.
inline constexpr size_t kMostCallsTogether = 64;

// Thread-safe.
class Merger : public Company {
 public:
  absl::Status Run(const Frame& frame, Lockstep& lockstep) override;
  // Takes the calls to their ends, unless it is cancelled. They are at most kMostCallsTogether.
  // Unless they may wait, no other thread's join them.
  absl::Status RunAll(absl::Span<Cursor* const> calls, Lockstep& lockstep, bool may_wait);

  // How many calls have run with at least one other.
  uint64_t calls_together() const { return calls_together_; }

 private:
  using Clock = std::chrono::steady_clock;

  struct Party {
    absl::Span<Cursor* const> calls;
    Turn bell;  // Held from when the party starts to wait until it leads or is let go.
    bool leads = false;
    std::atomic<bool> cancelled = false;
  };
  using Parties = absl::InlinedVector<Party*, kMostCallsTogether>;

  // Returns once the party leads, or another's lockstep has let it go.
  absl::Status Arrive(Party& party);
  // For a party that leads. `alone` takes the place of a lockstep that would have no other calls.
  absl::Status Lead(Party& party, Lockstep& lockstep, const Frame* alone);
  void Gather(size_t calls, Parties& followers);
  void HandOver(const Parties& followers, Clock::time_point start);
  void ForgetParentsCalls();

  std::mutex mutex_;
  int32_t leaders_ = 0;
  std::vector<Party*> waiting_;
  // How many threads have just had their results and are likely to call again, and by when.
  std::atomic<size_t> expected_ = 0;
  Clock::time_point expected_by_;
  uint32_t generation_ = 0;
  std::atomic<uint64_t> calls_together_ = 0;
};

}  // namespace geartrain

#endif  // API_MODEL_MERGER_H_
