#include "backends/cpu/host/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <new>
#include <stdexcept>
#include <thread>
#include <utility>

#include "hwy/cache_control.h"

namespace geartrain::cpu {
namespace {

using Task = absl::FunctionRef<void(int64_t, int)>;

// Waking a sleeping thread takes tens of microseconds, so a worker spins through the serial steps
// of a model and the gap between two calls. After that an idle model uses no CPU.
constexpr std::chrono::microseconds kSpinTime(1000);

std::atomic<int64_t (*)()> begin_span = +[] { return int64_t{0}; };
std::atomic<void (*)(int64_t)> end_span = nullptr;

// Spins briefly, and gives the core away if that was not enough: the awaited thread may need it.
template <typename Condition>
bool SpinOnce(const Condition& condition) {
  constexpr int kPauses = 256;
  for (int i = 0; i < kPauses; ++i) {
    if (condition()) return true;
    hwy::Pause();
  }
  sched_yield();
  return false;
}

// Asks now and then, on the caller's thread, whether its call has been cancelled.
class Watch {
 public:
  explicit Watch(int64_t tasks) : stride_(std::clamp<int64_t>(tasks / 512, 1, 16)) {}

  void BeforeTask() {
    if (left_-- > 0) return;
    left_ = stride_ - 1;
    if (begin_span.load(std::memory_order_relaxed)() < 0) throw std::runtime_error("cancelled");
  }

 private:
  int64_t stride_;
  int64_t left_ = 1;
};

// The caller never waits for a worker that has not joined the job. A worker that is asleep or has
// lost its core therefore costs only its share of the speed.
class Pool {
 public:
  bool TryRun(int threads, int64_t tasks, Task task) {
    if (taken_.exchange(true, std::memory_order_acquire)) return false;
    Grow(threads);
    task_ = &task;
    for (int thread = 0; thread < threads; ++thread) {
      shares_[thread].next.store(tasks * thread / threads, std::memory_order_relaxed);
      shares_[thread].end = tasks * (thread + 1) / threads;
    }
    const uint64_t number = JobNumber(job_.load(std::memory_order_relaxed)) + 1;
    job_.store(number << kNumberShift | static_cast<uint64_t>(threads) << kWidthShift | kOpen);
    if (sleepers_.load() > 0) {
      alarm_.fetch_add(1);
      alarm_.notify_all();
    }
    Watch watch(tasks);
    Work(0, threads, &watch);
    job_.fetch_and(~kOpen, std::memory_order_acq_rel);
    while (!SpinOnce([&] { return (job_.load(std::memory_order_acquire) & kJoinedMask) == 0; })) {
    }
    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    if (failure) failed_.store(false, std::memory_order_relaxed);
    taken_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  // job_ holds, from the low bits up: the workers inside, whether more may join, the number of
  // threads, and the job's number.
  static constexpr uint64_t kOpen = 1 << 15;
  static constexpr uint64_t kJoinedMask = kOpen - 1;
  static constexpr int kWidthShift = 16;
  static constexpr int kNumberShift = 32;
  static uint64_t JobNumber(uint64_t job) { return job >> kNumberShift; }
  static int Width(uint64_t job) { return static_cast<uint16_t>(job >> kWidthShift); }

  // Two lines, because processors fetch them in pairs.
  static constexpr int kApart = 128;
  struct alignas(kApart) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void Grow(int threads) {
    if (workers_ + 1 >= threads) return;
    if (jobs_until_growth_ > 0 && --jobs_until_growth_ > 0) return;
    // Signals belong to the host program's threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    try {
      for (; workers_ + 1 < threads; ++workers_)
        std::thread(&Pool::Serve, this, workers_ + 1).detach();
    } catch (const std::exception&) {
      // The threads that exist take over the missing ones' shares.
      constexpr int kJobsBetweenTries = 1000;
      jobs_until_growth_ = kJobsBetweenTries;
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  // The first exception ends the job, and is kept for its caller.
  void Work(int thread, int threads, Watch* watch) noexcept {
    try {
      for (int i = 0; i < threads; ++i) {
        Share& share = shares_[(thread + i) % threads];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
          if (watch != nullptr) watch->BeforeTask();
          const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
          if (index < share.end) (*task_)(index, thread);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true, std::memory_order_relaxed)) failure_ = std::current_exception();
      for (int i = 0; i < threads; ++i) shares_[i].next = shares_[i].end;
    }
  }

  void Serve(int thread) {
    pthread_setname_np(pthread_self(), "geartrain");
    // A library's thread-local data is allocated on first use, which aborts if it fails. So a
    // worker gets that of exceptions now, or leaves its share to the others.
    void* const volatile room = std::malloc(size_t{64} << 10);
    if (room == nullptr) return;
    std::free(room);
    [[maybe_unused]] const volatile int exceptions = std::uncaught_exceptions();
    begin_span.load()();
    uint64_t served = 0;
    while (true) {
      uint64_t job = AwaitJob(thread, served);
      if (!job_.compare_exchange_strong(job, job + 1, std::memory_order_acquire)) continue;
      served = JobNumber(job);
      const int64_t span = begin_span.load()();
      Work(thread, Width(job), nullptr);
      if (span != 0) end_span.load()(span);
      job_.fetch_sub(1, std::memory_order_release);
    }
  }

  uint64_t AwaitJob(int thread, uint64_t served) {
    uint64_t job = 0;
    const auto offered = [&] {
      job = job_.load();
      return (job & kOpen) != 0 && JobNumber(job) != served && thread < Width(job);
    };
    while (!SpinOnce(offered)) {
      const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
      while (std::chrono::steady_clock::now() < deadline) {
        if (SpinOnce(offered)) return job;
      }
      const int alarm = alarm_.load();
      sleepers_.fetch_add(1);
      if (!offered()) alarm_.wait(alarm);
      sleepers_.fetch_sub(1);
    }
    return job;
  }

  alignas(kApart) std::atomic<uint64_t> job_ = 0;
  const Task* task_ = nullptr;
  alignas(kApart) std::atomic<bool> taken_ = false;
  std::atomic<int> sleepers_ = 0;
  std::atomic<int> alarm_ = 0;
  int workers_ = 0;
  int jobs_until_growth_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
  std::array<Share, kMaxThreads> shares_;
};

// Never destroyed, since its threads outlive main. A forked child has none of them and starts anew,
// from zeros. A fork handler is second best, since one cannot be added while a fork is under way.
Pool* const kPool = []() -> Pool* {
  void* memory =
      mmap(nullptr, sizeof(Pool), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  static void* const kMemory = memory;
  if (madvise(memory, sizeof(Pool), MADV_WIPEONFORK) != 0)
    pthread_atfork(nullptr, nullptr, [] { new (kMemory) Pool; });
  return new (memory) Pool;
}();

}  // namespace

void ParallelFor(int threads, int64_t tasks, Task task) {
  const int width = static_cast<int>(std::min<int64_t>(threads, tasks));
  if (width > 1 && kPool != nullptr && kPool->TryRun(width, tasks, task)) return;
  Watch watch(tasks);
  for (int64_t index = 0; index < tasks; ++index) {
    watch.BeforeTask();
    task(index, 0);
  }
}

void TraceWorkers(int64_t (*begin)(), void (*end)(int64_t)) {
  end_span = end;
  begin_span = begin;
}

void ParallelRanges(int threads, int64_t items,
                    absl::FunctionRef<void(int64_t, int64_t, int)> range) {
  constexpr int64_t kRangesPerThread = 4;
  // A long step has more, so that it can be cancelled between them.
  const int64_t per_thread = std::min<int64_t>(items / 2048, 64);
  if (threads == 1 && per_thread <= 1) return range(0, items, 0);
  const int64_t ranges = std::min(items, threads * std::max(per_thread, kRangesPerThread));
  ParallelFor(threads, ranges, [&](int64_t index, int thread) {
    range(items * index / ranges, items * (index + 1) / ranges, thread);
  });
}

}  // namespace geartrain::cpu
