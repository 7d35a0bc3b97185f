#include "backends/cpu/ceilings.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstddef>

#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {
namespace {

// Of some tries, in which the threads share the tasks.
double BestSeconds(int tries, int threads, int64_t tasks,
                   absl::FunctionRef<void(int64_t, int)> task) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int i = 0; i < tries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    ParallelFor(threads, tasks, task);
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

// 0 where there is no such loop.
double FlopsPerSecond(int threads, float (*compute)(int64_t), int64_t flops_per_round) {
  if (compute == nullptr) return 0;
  // A try takes about a millisecond, so one interruption spoils it.
  constexpr int kTries = 20;
  constexpr int64_t kRounds = 20000;
  const int64_t tasks = int64_t{16} * threads;
  return static_cast<double>(tasks * kRounds * flops_per_round) /
         BestSeconds(kTries, threads, tasks, [&](int64_t, int) { compute(kRounds); });
}

}  // namespace

absl::Status MeasureCeilings(const Device& device, gt_ceilings& ceilings) {
  const CeilingKernels& loops = device.ceilings;
  ceilings.flops_per_second = FlopsPerSecond(device.threads, loops.compute, loops.flops_per_round);
  // An older library's struct ends before these.
  if (ceilings.struct_size > offsetof(gt_ceilings, int8_flops_per_second)) {
    ceilings.bfloat16_flops_per_second =
        FlopsPerSecond(device.threads, loops.compute_bfloat16, loops.bfloat16_flops_per_round);
    ceilings.int8_flops_per_second =
        FlopsPerSecond(device.threads, device.integer.compute, device.integer.flops_per_round);
  }

  // Beyond the caches of nearly all machines, and on huge pages as weights are.
  constexpr size_t kBytes = size_t{512} << 20;
  constexpr int64_t kPieces = 256;
  constexpr int64_t kPiece = kBytes / sizeof(float) / kPieces;
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    return absl::ResourceExhaustedError("no memory to measure the bandwidth on");
  madvise(memory, kBytes, MADV_HUGEPAGE);
  auto* floats = static_cast<float*>(memory);
  ParallelFor(device.threads, kPieces,
              [&](int64_t piece, int) { std::fill_n(floats + piece * kPiece, kPiece, 1); });
  ceilings.bytes_per_second =
      kBytes / BestSeconds(/*tries=*/5, device.threads, kPieces, [&](int64_t piece, int) {
        loops.read(floats + piece * kPiece, kPiece);
      });
  munmap(memory, kBytes);
  return absl::OkStatus();
}

}  // namespace geartrain::cpu
