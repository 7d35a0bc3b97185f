// The process's one pool of compute threads.
#ifndef BACKENDS_CPU_HOST_THREAD_POOL_H_
#define BACKENDS_CPU_HOST_THREAD_POOL_H_

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace geartrain::cpu {

inline constexpr int kMaxThreads = 1024;

// Calls task(index, thread) for every index below `tasks`, on at most `threads` threads, of which
// the caller is number 0. Each thread starts on its own consecutive share, so data stays in one
// core's cache from step to step, and then helps the others. While another caller has the pool, the
// tasks run on the calling thread alone. Allocates only when the pool has to grow. It throws
// what a task threw, and throws too if the call is cancelled; either way some tasks have not run.
void ParallelFor(int threads, int64_t tasks, absl::FunctionRef<void(int64_t, int)> task);

// Takes the host's trace_begin and trace_end, with which the workers bracket their part of each
// job. On a caller's thread, `begin` gives a negative number once its call is cancelled.
void TraceWorkers(int64_t (*begin)(), void (*end)(int64_t));

// For items too small to be tasks: calls range(first, last, thread) on a few ranges per thread.
void ParallelRanges(int threads, int64_t items,
                    absl::FunctionRef<void(int64_t, int64_t, int)> range);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_HOST_THREAD_POOL_H_
