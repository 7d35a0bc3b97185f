#include "core/base/reserve.h"

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cstddef>
#include <new>
#include <utility>

namespace geartrain {
namespace {

// It is never touched, so it takes no memory.
constexpr size_t kReserveBytes = size_t{8} << 20;

// The handler also runs on the program's other threads, where a first use of thread_local would
// allocate.
const pthread_key_t kReserveKey = [] {
  pthread_key_t key = {};
  pthread_key_create(&key, nullptr);
  return key;
}();

std::atomic<std::new_handler> programs_new_handler = nullptr;

MemoryReserve* ThreadsReserve() {
  return static_cast<MemoryReserve*>(pthread_getspecific(kReserveKey));
}

}  // namespace

MemoryReserve::MemoryReserve() {
  [[maybe_unused]] static const bool kInstalled = [] {
    programs_new_handler = std::set_new_handler(OnFailedNew);
    return true;
  }();
  if (ThreadsReserve() != nullptr || pthread_setspecific(kReserveKey, this) != 0) return;
  outermost_ = true;
  void* space =
      mmap(nullptr, kReserveBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (space != MAP_FAILED) space_ = space;
}

MemoryReserve::~MemoryReserve() {
  Release();
  if (outermost_) pthread_setspecific(kReserveKey, nullptr);
}

bool MemoryReserve::IsSpent() {
  const MemoryReserve* reserve = ThreadsReserve();
  return reserve != nullptr && reserve->space_ == nullptr;
}

absl::Status MemoryReserve::Check() {
  return IsSpent() ? absl::ResourceExhaustedError("out of memory") : absl::OkStatus();
}

void MemoryReserve::OnFailedNew() {
  MemoryReserve* reserve = ThreadsReserve();
  if (reserve != nullptr && reserve->space_ != nullptr) return reserve->Release();
  const std::new_handler handler = programs_new_handler;
  if (handler == nullptr) throw std::bad_alloc();
  handler();
}

void MemoryReserve::Release() {
  if (space_ != nullptr) munmap(std::exchange(space_, nullptr), kReserveBytes);
}

}  // namespace geartrain
