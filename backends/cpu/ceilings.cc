#include "backends/cpu/ceilings.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstddef>

#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {
namespace {

// Of a few tries, in which the threads share the tasks.
double BestSeconds(int threads, int64_t tasks, absl::FunctionRef<void(int64_t, int)> task) {
  constexpr int kTries = 5;
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int i = 0; i < kTries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    ParallelFor(threads, tasks, task);
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

}  // namespace

absl::Status MeasureCeilings(const Device& device, gt_ceilings& ceilings) {
  constexpr int64_t kRounds = 20000;
  const int64_t tasks = int64_t{16} * device.threads;
  ceilings.flops_per_second =
      static_cast<double>(tasks * kRounds * device.ceilings.flops_per_round) /
      BestSeconds(device.threads, tasks, [&](int64_t, int) { device.ceilings.compute(kRounds); });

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
      kBytes / BestSeconds(device.threads, kPieces, [&](int64_t piece, int) {
        device.ceilings.read(floats + piece * kPiece, kPiece);
      });
  munmap(memory, kBytes);
  return absl::OkStatus();
}

}  // namespace geartrain::cpu
