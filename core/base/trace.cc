#include "core/base/trace.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <utility>

#include "absl/base/no_destructor.h"
#include "core/base/fork.h"

namespace geartrain {
namespace {

struct Recorder {
  Turn turn;
  std::mutex mutex;
  std::vector<TraceSpan> spans;
};

// The ForkGeneration of the process that records, or 0.
std::atomic<uint32_t> recording = 0;

Recorder& TheRecorder() {
  static absl::NoDestructor<Recorder> recorder;
  return *recorder;
}

// A fork does not wait for helping threads, so the child starts afresh.
[[maybe_unused]] const int kRecorderReset = pthread_atfork(nullptr, nullptr, [] {
  std::construct_at(&TheRecorder().mutex);
  std::construct_at(&TheRecorder().spans);
});

}  // namespace

int64_t TraceClock() {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  return std::max<int64_t>(now.count(), 1);
}

TraceRecording::TraceRecording() : turn_(TheRecorder().turn) {
  Take();
  recording = ForkGeneration();
}

TraceRecording::~TraceRecording() { recording = 0; }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): only the recording may take.
std::vector<TraceSpan> TraceRecording::Take() {
  const std::scoped_lock lock(TheRecorder().mutex);
  return std::exchange(TheRecorder().spans, {});
}

int64_t BeginTraceSpan() {
  return recording.load(std::memory_order_relaxed) == ForkGeneration() ? TraceClock() : 0;
}

void EndTraceSpan(int64_t begin) {
  if (begin <= 0 || recording != ForkGeneration()) return;
  const int64_t end = TraceClock();
  const int64_t thread = syscall(SYS_gettid);
  const std::scoped_lock lock(TheRecorder().mutex);
  TheRecorder().spans.push_back({thread, begin, end});
}

}  // namespace geartrain
