// Makes it safe to run out of memory in a load or a compile. Abseil's hash tables, Protobuf and the
// JSON library do not survive an exception from operator new.
#ifndef CORE_BASE_RESERVE_H_
#define CORE_BASE_RESERVE_H_

#include "absl/status/status.h"

namespace geartrain {

// Sets address space aside while it lives. When operator new first fails on this thread, it gets
// that space and succeeds, and the work then ends at its next Poll. An inner one shares the
// outer's.
class MemoryReserve {
 public:
  MemoryReserve();
  MemoryReserve(const MemoryReserve&) = delete;
  MemoryReserve& operator=(const MemoryReserve&) = delete;
  ~MemoryReserve();

  // Whether the thread's reserve has been used, or could not be set aside.
  static bool IsSpent();
  // Fails if so.
  static absl::Status Check();

 private:
  static void OnFailedNew();
  void Release();

  void* space_ = nullptr;
  bool outermost_ = false;
};

}  // namespace geartrain

#endif  // CORE_BASE_RESERVE_H_
