#include "core/base/fork.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace geartrain {
namespace {

constexpr uint32_t kForkWaits = uint32_t{1} << 31;
constexpr std::chrono::microseconds kForkNap(100);
// A thread that stays inside for longer is waiting, perhaps for the very thread that forks.
constexpr std::chrono::seconds kForkPatience(10);

// The number of threads that are inside, and kForkWaits.
std::atomic<uint32_t> gate = 0;
std::atomic<uint32_t> fork_generation = 1;
thread_local bool is_inside = false;

void PassGate() {
  while ((gate.fetch_add(1, std::memory_order_acquire) & kForkWaits) != 0) {
    gate.fetch_sub(1, std::memory_order_relaxed);
    while (ForkIsWaiting()) std::this_thread::sleep_for(kForkNap);
  }
}

void LeaveGate() { gate.fetch_sub(1, std::memory_order_release); }

void BeforeFork() {
  if (is_inside) LeaveGate();
  while ((gate.fetch_or(kForkWaits) & kForkWaits) != 0) std::this_thread::sleep_for(kForkNap);
  const auto deadline = std::chrono::steady_clock::now() + kForkPatience;
  while (gate != kForkWaits && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(kForkNap);
}

void AfterForkInParent() {
  if (is_inside) ++gate;
  gate &= ~kForkWaits;
}

void AfterForkInChild() {
  gate = is_inside ? 1 : 0;
  ++fork_generation;
}

[[maybe_unused]] const int kForkHandlers =
    pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);

}  // namespace

uint32_t ForkGeneration() { return fork_generation.load(std::memory_order_relaxed); }

bool ForkIsWaiting() { return (gate.load(std::memory_order_relaxed) & kForkWaits) != 0; }

ForkBarrier::ForkBarrier() : entered_(is_inside ? nullptr : &is_inside) {
  if (entered_ == nullptr) return;
  PassGate();
  *entered_ = true;
}

ForkBarrier::~ForkBarrier() {
  if (entered_ == nullptr) return;
  *entered_ = false;
  LeaveGate();
}

ForkWindow::ForkWindow() : left_(is_inside ? &is_inside : nullptr) {
  if (left_ == nullptr) return;
  *left_ = false;
  LeaveGate();
}

ForkWindow::~ForkWindow() {
  if (left_ == nullptr) return;
  PassGate();
  *left_ = true;
}

}  // namespace geartrain
