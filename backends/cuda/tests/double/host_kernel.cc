#include "backends/cuda/tests/double/host_kernel.h"

#include <dlfcn.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <utility>

#include "tests/doubles/heap.h"
#include "tests/doubles/ledger.h"

namespace geartrain::doubles {
namespace {

constexpr unsigned kWarp = 32;
constexpr size_t kSharedLimit = 64 << 10;

// Runs one block at a time. Threads that never wait share a fiber.
class Block {
 public:
  static Block& Get() {
    static auto* const kBlock = new Block();
    return *kBlock;
  }

  void Run(std::function<void()> body, unsigned* thread_index, unsigned threads, bool backwards) {
    body_ = std::move(body);
    thread_index_ = thread_index;
    backwards_ = backwards;
    threads_.assign(threads, {});
    do {
      for (unsigned first = 0; first < threads; first += kWarp)
        RunWarp(first, std::min(first + kWarp, threads));
    } while (Release(0, threads, kAtBlockBarrier));
  }

  static void Barrier(bool whole_block) {
    Block& block = Get();
    Thread& thread = block.threads_[block.current_];
    thread.state = whole_block ? kAtBlockBarrier : kAtWarpBarrier;
    swapcontext(&thread.fiber->context, &block.scheduler_);
  }

 private:
  enum State : uint8_t { kReady, kAtWarpBarrier, kAtBlockBarrier, kDone };
  struct Fiber {
    ucontext_t context;
    char stack[64 << 10];
  };
  struct Thread {
    State state = kReady;
    Fiber* fiber = nullptr;
  };

  bool Release(unsigned first, unsigned end, State from) {
    bool any = false;
    for (unsigned i = first; i < end; ++i) {
      if (threads_[i].state != from) continue;
      threads_[i].state = kReady;
      any = true;
    }
    return any;
  }

  void RunWarp(unsigned first, unsigned end) {
    do {
      unsigned waiting = 0;
      for (current_ = first; current_ < end; ++current_) {
        if (threads_[current_].state == kReady) Resume(end);
        waiting += threads_[current_].state == kAtWarpBarrier ? 1 : 0;
      }
      DOUBLE_REQUIRE(waiting == 0 || waiting == kWarp, "only part of a warp is at its barrier");
    } while (Release(first, end, kAtWarpBarrier));
  }

  void Resume(unsigned end) {
    end_ = end;
    Fiber*& fiber = threads_[current_].fiber;
    if (fiber == nullptr) {
      if (spare_.empty()) spare_.push_back(NewFiber());
      fiber = spare_.back();
      spare_.pop_back();
    }
    Announce();
    swapcontext(&scheduler_, &fiber->context);
  }

  void Announce() { *thread_index_ = backwards_ ? threads_.size() - 1 - current_ : current_; }

  static Fiber* NewFiber() {
    auto* fiber = new Fiber;
    getcontext(&fiber->context);
    fiber->context.uc_stack = {.ss_sp = fiber->stack, .ss_size = sizeof(fiber->stack)};
    makecontext(&fiber->context, [] { Get().Serve(); }, 0);
    return fiber;
  }

  [[noreturn]] void Serve() {
    for (;;) {
      body_();
      Fiber* fiber = std::exchange(threads_[current_], {kDone}).fiber;
      if (current_ + 1 < end_ && threads_[current_ + 1].state == kReady &&
          threads_[current_ + 1].fiber == nullptr) {
        threads_[++current_].fiber = fiber;
        Announce();
      } else {
        spare_.push_back(fiber);
        swapcontext(&fiber->context, &scheduler_);
      }
    }
  }

  std::function<void()> body_;
  unsigned* thread_index_ = nullptr;
  bool backwards_ = false;
  std::vector<Thread> threads_;
  unsigned current_ = 0;
  unsigned end_ = 0;
  std::vector<Fiber*> spare_;
  ucontext_t scheduler_ = {};
};

template <typename T>
T* Find(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  DOUBLE_REQUIRE(symbol != nullptr, "no symbol ", name);
  return reinterpret_cast<T*>(symbol);
}

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  DOUBLE_REQUIRE(value != nullptr, name, " is not set");
  return value;
}

// Counts from the end, since kernels end with their fixed part.
void DropBarrier(std::string& text, int64_t count) {
  size_t place = text.size();
  while (count-- > 0 && place != std::string::npos) place = text.rfind("__sync", place - 1);
  if (place < text.size()) text.replace(place, text.find(')', place) + 1 - place, "(void)0");
}

}  // namespace

HostKernel::HostKernel(std::string text) {
  DropBarrier(text, Setting("DROP_BARRIER", 0));
  const std::string path =
      absl::StrCat(Variable("CUDA_DOUBLE_FOLDER"), "/", std::hash<std::string>()(text), ".so");
  if (!std::filesystem::exists(path)) {
    const std::string own = absl::StrCat(path, ".", getpid());
    std::ofstream(own + ".cc") << text << "SHIM_ENTRY\n";
    const std::string command =
        absl::StrCat(Variable("CUDA_DOUBLE_COMPILER"), " ", own, ".cc -lm -o ", own);
    // NOLINTNEXTLINE(bugprone-command-processor): the test's own command.
    DOUBLE_REQUIRE(std::system(command.c_str()) == 0, command, " failed");
    std::filesystem::rename(own, path);
  }
  library_ = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  DOUBLE_REQUIRE(library_ != nullptr, dlerror());
  limits_ = Find<unsigned>(library_, "shim_limits");
  *Find<void (*)(bool)>(library_, "shim_barrier") = Block::Barrier;
  *Find<float (*)(uint16_t)>(library_, "shim_widen") = [](uint16_t bits) {
    return static_cast<float>(Read(GT_F16, &bits, 0));
  };
  *Find<uint16_t (*)(bool, float)>(library_, "shim_narrow") = [](bool brain, float x) {
    uint16_t bits = 0;
    Write(brain ? GT_BF16 : GT_F16, &bits, 0, x);
    return bits;
  };
}

void HostKernel::Run(const void* parameters, unsigned blocks, unsigned threads,
                     size_t shared_bytes) const {
  auto* const run = Find<void(const void*)>(library_, "shim_run");
  auto* const shared = Find<char>(library_, "shared_memory");
  auto* const block_index = Find<unsigned>(library_, "blockIdx");
  auto* const thread_index = Find<unsigned>(library_, "threadIdx");
  const bool backwards = Setting("BACKWARDS", 0) != 0;
  std::memset(shared, 0xFF, kSharedLimit);
  for (unsigned block = 0; block < blocks; ++block) {
    *block_index = blocks - 1 - block;
    std::memset(shared, 0xFF, shared_bytes);
    Block::Get().Run([&] { run(parameters); }, thread_index, threads,
                     backwards != (block % 2 == 1));
  }
  DOUBLE_REQUIRE(
      std::all_of(shared + shared_bytes, shared + kSharedLimit, [](char x) { return x == '\xFF'; }),
      "a kernel wrote beyond its shared memory");
}

}  // namespace geartrain::doubles
