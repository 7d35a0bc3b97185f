#include "geartrain/kit/mapping_guard.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <mutex>
#include <set>

namespace geartrain {
namespace {

const uintptr_t kPageBytes = sysconf(_SC_PAGESIZE);

thread_local int64_t tripped_so_far = 0;

uintptr_t PageOf(const void* address) {
  return reinterpret_cast<uintptr_t>(address) / kPageBytes * kPageBytes;
}

}  // namespace

class MappingGuard::Registry {
 public:
  static Registry& Get() { return *current_; }

  void Add(MappingGuard* guard) {
    const std::scoped_lock lock(mutex_);
    guards_.insert(guard);
    if (guards_.size() > 1 || Handles()) return;
    struct sigaction action{};
    action.sa_sigaction = OnSignal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGBUS, &action, &previous_);
  }

  void Remove(MappingGuard* guard) {
    const std::scoped_lock lock(mutex_);
    guards_.erase(guard);
    if (guards_.empty() && this == current_) StopHandling();
  }

 private:
  // A forked child starts afresh, since a thread that it lacks may hold the lock.
  static Registry* First() {
    pthread_atfork(nullptr, nullptr, [] {
      current_->StopHandling();
      current_ = new Registry;
    });
    return new Registry;
  }

  static bool Handles() {
    struct sigaction action{};
    return sigaction(SIGBUS, nullptr, &action) == 0 && action.sa_sigaction == OnSignal;
  }

  void StopHandling() {
    if (Handles()) sigaction(SIGBUS, &previous_, nullptr);
  }

  static void OnSignal(int signal, siginfo_t* info, void* context) {
    const int error = errno;
    const bool absorbed = info->si_code == BUS_ADRERR && Get().Absorb(PageOf(info->si_addr));
    errno = error;
    if (absorbed) return;
    const struct sigaction& previous = Get().previous_;
    if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
      sigaction(signal, &previous, nullptr);
      raise(signal);
    } else if ((previous.sa_flags & SA_SIGINFO) != 0) {
      previous.sa_sigaction(signal, info, context);
    } else {
      previous.sa_handler(signal);
    }
  }

  // The handler may lock: it runs on the thread that read the page, and no holder reads any.
  bool Absorb(uintptr_t page) {
    const std::scoped_lock lock(mutex_);
    uintptr_t end = page;
    for (const MappingGuard* guard : guards_) {
      if (guard->begin_ <= page) end = std::max(end, guard->end_);
    }
    if (end == page) return false;
    for (MappingGuard* guard : guards_) {
      if (guard->begin_ < end && page < guard->end_) guard->tripped_ = true;
    }
    return mmap(reinterpret_cast<void*>(page), end - page, PROT_READ,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
  }

  static Registry* current_;

  std::mutex mutex_;
  std::set<MappingGuard*> guards_;
  struct sigaction previous_{};
};

MappingGuard::Registry* MappingGuard::Registry::current_ = First();

MappingGuard::MappingGuard(const void* data, size_t bytes)
    : registry_(Registry::Get()),
      begin_(PageOf(data)),
      end_(bytes > 0 ? PageOf(static_cast<const char*>(data) + bytes - 1) + kPageBytes : begin_) {
  registry_.Add(this);
}

MappingGuard::~MappingGuard() {
  registry_.Remove(this);
  if (tripped_) ++tripped_so_far;
}

int64_t MappingGuard::TrippedSoFar() { return tripped_so_far; }

}  // namespace geartrain
