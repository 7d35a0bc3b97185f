#include "api/model/sweeper.h"

#include <pthread.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "core/base/fork.h"

namespace geartrain {
namespace {

// Getting an arena's pages again takes a small part of this.
constexpr std::chrono::seconds kSweepPeriod(2);

class Sweeper {
 public:
  static Sweeper& Get() {
    static absl::NoDestructor<Sweeper> sweeper;
    return *sweeper;
  }

  // A sweep must not free a device's memory while its library is shut down.
  Sweeper() {
    std::atexit([] { Get().Stop(); });
  }

  void Add(std::weak_ptr<Swept> swept) {
    const std::scoped_lock lock(mutex_);
    if (thread_generation_ != ForkGeneration()) {
      watched_.clear();
      StartThread();
      thread_generation_ = ForkGeneration();
    }
    watched_.push_back(std::move(swept));
  }

 private:
  void StartThread() {
    // Signals belong to the host program's threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &previous);
    const absl::Cleanup restore = [&] { pthread_sigmask(SIG_SETMASK, &previous, nullptr); };
    std::thread([this] {
      pthread_setname_np(pthread_self(), "geartrain-idle");
      do {
        std::this_thread::sleep_for(kSweepPeriod);
      } while (SweepAll());
    }).detach();
  }

  bool SweepAll() {
    const ForkBarrier barrier;
    const std::scoped_lock lock(mutex_);
    watched_.remove_if([this](const std::weak_ptr<Swept>& watched) {
      const std::shared_ptr<Swept> swept = watched.lock();
      return stopped_ || swept == nullptr || !swept->Sweep();
    });
    if (watched_.empty()) thread_generation_ = 0;
    return !watched_.empty();
  }

  void Stop() {
    const ForkBarrier barrier;
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }

  std::mutex mutex_;
  std::list<std::weak_ptr<Swept>> watched_;
  uint32_t thread_generation_ = 0;  // 0 while there is no thread.
  bool stopped_ = false;
};

}  // namespace

bool KeepSweeping(std::weak_ptr<Swept> swept) noexcept {
  try {
    Sweeper::Get().Add(std::move(swept));
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace geartrain
