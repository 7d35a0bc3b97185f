// Attention for so few queries that its time goes into reading the keys and values.
#ifndef BACKENDS_CPU_KERNELS_FEW_QUERIES_H_
#define BACKENDS_CPU_KERNELS_FEW_QUERIES_H_

#include <array>
#include <cstdint>

#include "backends/cpu/kernels/kernels.h"

namespace geartrain::cpu {

// Some queries that share their keys, against a range of those.
struct KeyRange {
  static constexpr int64_t kMostRows = 16;

  struct Row {
    const float* query = nullptr;
    // At most one of the two masks is given. Keys from `visible` on are hidden too.
    const float* added = nullptr;
    const uint8_t* keep = nullptr;
    int64_t visible = 0;
  };
  std::array<Row, kMostRows> row;
  int64_t rows = 0;
  float scale = 1;

  // A row for each key.
  struct Matrix {
    const void* data = nullptr;
    bool is_bfloat16 = false;  // Otherwise float32.
    int64_t stride = 0;
    int64_t length = 0;
  };
  Matrix keys;
  Matrix values;
  int64_t count = 0;
  // The keys after the range that are worth fetching for the next one.
  int64_t following = 0;

  // The kernel's copies of a query and of its sums are this long.
  static int64_t Padded(int64_t length) { return (length + 31) / 32 * 32; }
  // Room for those two for each row, starting on a cache line.
  float* scratch = nullptr;

  // For each row: its largest score, the sum of exp(score - largest), and the values weighed so.
  static constexpr int64_t kLargest = 0;
  static constexpr int64_t kSum = 1;
  static constexpr int64_t kValues = 2;
  float* partials = nullptr;
};

using KeyRangeKernel = void (*)(const KeyRange& range);
KeyRangeKernel KeyRangeKernelFor(Isa isa);

// Gives one row's result, from its partials of several ranges, which lie `stride` apart.
using JoinKernel = void (*)(const float* partials, int64_t ranges, int64_t stride, int64_t length,
                            float* out);
JoinKernel JoinKernelFor(Isa isa);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_KERNELS_FEW_QUERIES_H_
