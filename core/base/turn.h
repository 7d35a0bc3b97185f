// The lock for work that takes long.
#ifndef CORE_BASE_TURN_H_
#define CORE_BASE_TURN_H_

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"

namespace geartrain {

// Unlike a mutex it may be held across a ForkWindow, since a forked child finds it free. Waiting
// for it is a ForkWindow too.
class Turn {
 public:
  void lock();
  bool try_lock();
  void unlock();
  // As lock, but the wait can be cancelled.
  absl::Status Take();

 private:
  static constexpr uint32_t kAwaited = 1;

  bool TryTake(uint32_t flags);
  // Gives up after a short while.
  bool AwaitBriefly();

  // 0 if it is free. Otherwise twice the holder's ForkGeneration, and kAwaited.
  std::atomic<uint32_t> word_ = 0;
};

}  // namespace geartrain

#endif  // CORE_BASE_TURN_H_
