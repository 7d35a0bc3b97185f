// Lets the process fork at any moment. A fork waits until no thread is inside the library, so the
// child finds no lock held and nothing half changed. Long work steps outside now and then.
#ifndef CORE_BASE_FORK_H_
#define CORE_BASE_FORK_H_

#include <cstdint>

namespace geartrain {

// 1 in the process that loaded the library, and one more in each child.
uint32_t ForkGeneration();
bool ForkIsWaiting();

// The thread is inside while this lives. It may be inside already.
class ForkBarrier {
 public:
  ForkBarrier();
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;
  ~ForkBarrier();

 private:
  bool* entered_;  // The thread's flag, or null if it was set.
};

// The thread is outside while this lives. It holds no lock but a Turn, and whatever other threads
// can reach is whole.
class ForkWindow {
 public:
  ForkWindow();
  ForkWindow(const ForkWindow&) = delete;
  ForkWindow& operator=(const ForkWindow&) = delete;
  ~ForkWindow();

 private:
  bool* left_;  // The thread's flag, or null if it was clear.
};

}  // namespace geartrain

#endif  // CORE_BASE_FORK_H_
