// Collects the time that back ends' threads spend helping with steps.
#ifndef CORE_BASE_TRACE_H_
#define CORE_BASE_TRACE_H_

#include <cstdint>
#include <mutex>
#include <vector>

#include "core/base/turn.h"

namespace geartrain {

// Nanoseconds of a steady clock; never 0.
int64_t TraceClock();

struct TraceSpan {
  int64_t thread;  // The system's number for it.
  int64_t begin;
  int64_t end;
};

// Records every thread of the process while it lives. A second one waits for the first to end.
class TraceRecording {
 public:
  TraceRecording();
  TraceRecording(const TraceRecording&) = delete;
  TraceRecording& operator=(const TraceRecording&) = delete;
  ~TraceRecording();

  // The spans since the last call.
  std::vector<TraceSpan> Take();

 private:
  std::unique_lock<Turn> turn_;
};

// Behind the host's trace_begin and trace_end.
int64_t BeginTraceSpan();
void EndTraceSpan(int64_t begin);

}  // namespace geartrain

#endif  // CORE_BASE_TRACE_H_
