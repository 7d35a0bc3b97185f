#include "core/base/turn.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

#include "core/base/cancel.h"
#include "core/base/fork.h"
#include "core/base/status.h"

namespace geartrain {

bool Turn::TryTake(uint32_t flags) {
  const uint32_t mine = 2 * ForkGeneration();
  uint32_t seen = 0;
  while (!word_.compare_exchange_weak(seen, mine | flags, std::memory_order_acquire)) {
    if ((seen & ~kAwaited) == mine) return false;
  }
  return true;
}

bool Turn::AwaitBriefly() {
  const ForkWindow window;
  uint32_t held = 2 * ForkGeneration();
  const uint32_t awaited = held | kAwaited;
  word_.compare_exchange_strong(held, awaited, std::memory_order_relaxed);
  const timespec brief = {.tv_nsec = 20'000'000};
  syscall(SYS_futex, &word_, FUTEX_WAIT_PRIVATE, awaited, &brief);
  return TryTake(kAwaited);  // Others may be waiting too.
}

bool Turn::try_lock() { return TryTake(0); }

void Turn::lock() {
  if (try_lock()) return;
  while (!AwaitBriefly()) {
  }
}

absl::Status Turn::Take() {
  if (try_lock()) return absl::OkStatus();
  while (!AwaitBriefly()) GT_RETURN_IF_ERROR(Poll());
  return absl::OkStatus();
}

void Turn::unlock() {
  if ((word_.exchange(0, std::memory_order_release) & kAwaited) != 0)
    syscall(SYS_futex, &word_, FUTEX_WAKE_PRIVATE, 1);
}

}  // namespace geartrain
