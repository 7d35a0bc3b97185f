// Reading a mapped page that its file has lost raises SIGBUS, which would end the process.
#ifndef GEARTRAIN_KIT_MAPPING_GUARD_H_
#define GEARTRAIN_KIT_MAPPING_GUARD_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace geartrain {

// While it lives, such pages in its range read as zeros, on any thread. So the reader must ask
// tripped() before it trusts what it has read. The signal is handled only while there are guards,
// and a fault anywhere else goes to the program's own handler.
class MappingGuard {
 public:
  // The range is part of a read-only file mapping, which outlives the guard.
  MappingGuard(const void* data, size_t bytes);
  MappingGuard(const MappingGuard&) = delete;
  MappingGuard& operator=(const MappingGuard&) = delete;
  ~MappingGuard();

  bool tripped() const { return tripped_; }
  // How many guards had tripped when this thread destroyed them.
  static int64_t TrippedSoFar();

 private:
  class Registry;

  Registry& registry_;
  uintptr_t begin_;  // Of whole pages.
  uintptr_t end_;
  std::atomic<bool> tripped_ = false;
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_MAPPING_GUARD_H_
