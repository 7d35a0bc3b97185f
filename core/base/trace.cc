#include "core/base/trace.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <utility>

#include "absl/base/no_destructor.h"

namespace geartrain {
namespace {

struct Recorder {
  std::mutex turn;
  std::mutex mutex;
  std::vector<TraceSpan> spans;
};

std::atomic<bool> recording = false;

Recorder& TheRecorder() {
  static absl::NoDestructor<Recorder> recorder;
  return *recorder;
}

}  // namespace

int64_t TraceClock() {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  return std::max<int64_t>(now.count(), 1);
}

TraceRecording::TraceRecording() : turn_(TheRecorder().turn) {
  Take();
  recording = true;
}

TraceRecording::~TraceRecording() { recording = false; }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): only the recording may take.
std::vector<TraceSpan> TraceRecording::Take() {
  const std::scoped_lock lock(TheRecorder().mutex);
  return std::exchange(TheRecorder().spans, {});
}

int64_t BeginTraceSpan() { return recording.load(std::memory_order_relaxed) ? TraceClock() : 0; }

void EndTraceSpan(int64_t begin) {
  if (begin == 0 || !recording) return;
  const int64_t end = TraceClock();
  thread_local const int64_t thread = syscall(SYS_gettid);
  const std::scoped_lock lock(TheRecorder().mutex);
  TheRecorder().spans.push_back({thread, begin, end});
}

}  // namespace geartrain
