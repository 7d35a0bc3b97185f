// The kernels and resources that steps are planned for.
#ifndef BACKENDS_CPU_DEVICE_H_
#define BACKENDS_CPU_DEVICE_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

#include "backends/cpu/host/host_info.h"
#include "backends/cpu/kernels/few_queries.h"
#include "backends/cpu/kernels/integer.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/typed.h"

namespace geartrain::cpu {

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// Parts of a workspace start on cache lines.
inline int64_t AlignedBytes(int64_t floats) { return RoundUp(floats * int64_t{sizeof(float)}, 64); }

// A stride of at least `count` elements. Rows that are an odd number of cache lines apart do not
// crowd the same sets.
inline int64_t OddLines(int64_t count, int64_t element_bytes = sizeof(float)) {
  return (CeilDiv(count * element_bytes, 64) | 1) * 64 / element_bytes;
}

// Handing work to another thread costs about a microsecond, so each must get a few.
inline int ThreadsForFlops(double flops, int most) {
  return static_cast<int>(std::clamp<double>(flops / 250e3, 1, most));
}

// Counts the weights that a model has packed, to tell whether any will still be in a cache when the
// next call reads them. Thread-safe.
class WeightTally {
 public:
  void Add(int64_t bytes) { bytes_.fetch_add(bytes, std::memory_order_relaxed); }
  bool streams() const {
    // Twice what one core's L3 holds on the processors that gain.
    constexpr int64_t kCachedBytes = int64_t{32} << 20;
    return gains_ && bytes_.load(std::memory_order_relaxed) > kCachedBytes;
  }

 private:
  const bool gains_ = GainsFromStreaming();
  std::atomic<int64_t> bytes_ = 0;
};

struct Device {
  Device(Isa isa, int threads)
      : isa(isa),
        gemm(GemmKernelsFor(isa)),
        integer(IntegerKernelsFor(isa)),
        elementwise(ElementwiseKernelsFor(isa)),
        conversions(ConversionKernelsFor(isa)),
        rows(RowKernelsFor(isa)),
        attend(KeyRangeKernelFor(isa)),
        depthwise(DepthwiseKernelsFor(isa)),
        ceilings(CeilingKernelsFor(isa)),
        threads(threads) {}

  int ThreadsForFlops(double flops) const { return cpu::ThreadsForFlops(flops, threads); }
  int ThreadsForElements(int64_t count) const {
    return static_cast<int>(std::clamp<int64_t>(count / 8192, 1, threads));
  }

  Isa isa;
  GemmKernels gemm;
  IntegerKernels integer;
  ElementwiseKernels elementwise;
  ConversionKernels conversions;
  RowKernels rows;
  KeyRangeKernel attend;
  DepthwiseKernels depthwise;
  CeilingKernels ceilings;
  int threads;
  std::shared_ptr<WeightTally> weights = std::make_shared<WeightTally>();
  // Only while a step is prepared: choosing the method reads the filter, and takes no more nodes.
  bool allows_winograd = false;
  int64_t l2_bytes = L2CacheBytes();
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_DEVICE_H_
