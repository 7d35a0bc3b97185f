#include "api/model/merger.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/base/cancel.h"
#include "core/base/fork.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

// A canceller may call another model, where it must not wait while others wait for it here.
thread_local bool is_in_merger = false;

// Threads that take turns would otherwise fall into two halves, each of which reads the weights. So
// a leader waits for those that have just run: for this share of the time that they took.
constexpr int kPatienceDivisor = 8;
constexpr std::chrono::milliseconds kMostPatience(5);
constexpr std::chrono::microseconds kNap(20);

// The first leader has the device's threads, and each further one computes on its own.
int32_t MostLeaders(const Device& device) {
  return std::max(device.cores() - device.threads(), 0) + 1;
}

bool AllEnded(absl::Span<Cursor* const> calls) {
  return std::ranges::all_of(calls, &Cursor::ended);
}

}  // namespace

absl::Status Merger::Run(const Frame& frame, Lockstep& lockstep) {
  if (!frame.plan().gains_from_company || is_in_merger) return frame.Run();
  is_in_merger = true;
  const absl::Cleanup leave = [] { is_in_merger = false; };
  Cursor cursor(frame);
  Cursor* const calls[] = {&cursor};
  Party party = {calls};
  // A leader that is cancelled leaves its followers half way.
  while (!cursor.ended()) {
    GT_RETURN_IF_ERROR(Arrive(party));
    if (!party.leads) continue;
    GT_RETURN_IF_ERROR(Lead(party, lockstep, cursor.started() ? nullptr : &frame));
    if (!cursor.ended()) return absl::OkStatus();  // It ran alone.
  }
  return cursor.Finish();
}

absl::Status Merger::RunAll(absl::Span<Cursor* const> calls, Lockstep& lockstep, bool may_wait) {
  const auto gains = [](const Cursor* call) { return call->plan().gains_from_company; };
  if (!may_wait || is_in_merger || !std::ranges::all_of(calls, gains)) {
    if (calls.size() > 1) calls_together_ += calls.size();
    while (lockstep.Advance(calls, /*may_poll=*/true)) GT_RETURN_IF_ERROR(Poll());
    return absl::OkStatus();
  }
  is_in_merger = true;
  const absl::Cleanup leave = [] { is_in_merger = false; };
  Party party = {calls};
  while (!AllEnded(calls)) {
    GT_RETURN_IF_ERROR(Arrive(party));
    if (party.leads) GT_RETURN_IF_ERROR(Lead(party, lockstep, /*alone=*/nullptr));
  }
  return absl::OkStatus();
}

absl::Status Merger::Arrive(Party& party) {
  {
    const std::scoped_lock lock(mutex_);
    ForgetParentsCalls();
    if (expected_ > 0) --expected_;
    party.leads = leaders_ < MostLeaders(*party.calls[0]->plan().device);
    if (party.leads) {
      ++leaders_;
      return absl::OkStatus();
    }
    waiting_.push_back(&party);
    party.bell.try_lock();
  }
  absl::Status status = party.bell.Take();
  if (!status.ok()) {
    party.cancelled = true;
    std::unique_lock lock(mutex_);
    if (std::erase(waiting_, &party) > 0) return status;
    lock.unlock();
    party.bell.lock();
    if (party.leads) HandOver({}, Clock::now());
  }
  party.bell.unlock();
  return status;
}

absl::Status Merger::Lead(Party& party, Lockstep& lockstep, const Frame* alone) {
  Parties followers;
  Gather(party.calls.size(), followers);
  const absl::Cleanup hand_over = [&, start = Clock::now()] { HandOver(followers, start); };
  if (followers.empty() && alone != nullptr) return alone->Run();

  absl::InlinedVector<Cursor*, kMostCallsTogether> calls;
  const auto list_calls = [&] {
    calls.assign(party.calls.begin(), party.calls.end());
    for (const Party* other : followers)
      calls.insert(calls.end(), other->calls.begin(), other->calls.end());
  };
  list_calls();
  if (calls.size() > 1) calls_together_ += std::ranges::count(calls, false, &Cursor::started);
  while (lockstep.Advance(calls, /*may_poll=*/followers.empty())) {
    GT_RETURN_IF_ERROR(Poll());
    const auto leaving =
        std::ranges::find_if(followers, [](const Party* other) { return other->cancelled.load(); });
    if (leaving == followers.end()) continue;
    (*leaving)->bell.unlock();
    followers.erase(leaving);
    list_calls();
  }
  return absl::OkStatus();
}

void Merger::Gather(size_t calls, Parties& followers) {
  std::unique_lock lock(mutex_);
  if (expected_ > 0) {
    const Clock::time_point deadline = expected_by_;
    lock.unlock();
    while (expected_ > 0 && Clock::now() < deadline) std::this_thread::sleep_for(kNap);
    lock.lock();
    expected_ = 0;
  }
  auto next = waiting_.begin();
  for (; next != waiting_.end() && calls + (*next)->calls.size() <= kMostCallsTogether; ++next) {
    calls += (*next)->calls.size();
    followers.push_back(*next);
  }
  waiting_.erase(waiting_.begin(), next);
}

void Merger::HandOver(const Parties& followers, Clock::time_point start) {
  Party* successor = nullptr;
  {
    const std::scoped_lock lock(mutex_);
    if (!followers.empty() || !waiting_.empty()) {
      const Clock::time_point now = Clock::now();
      expected_ = waiting_.size() < kMostCallsTogether ? followers.size() + 1 : 0;
      expected_by_ =
          now + std::min<Clock::duration>((now - start) / kPatienceDivisor, kMostPatience);
    }
    if (waiting_.empty()) {
      --leaders_;
    } else {
      successor = waiting_.front();
      successor->leads = true;
      waiting_.erase(waiting_.begin());
    }
  }
  for (Party* follower : followers) follower->bell.unlock();
  if (successor != nullptr) successor->bell.unlock();
}

// Their threads are not in a forked child.
void Merger::ForgetParentsCalls() {
  if (std::exchange(generation_, ForkGeneration()) == ForkGeneration()) return;
  leaders_ = 0;
  expected_ = 0;
  waiting_.clear();
}

}  // namespace geartrain
