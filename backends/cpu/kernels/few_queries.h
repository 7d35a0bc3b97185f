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
  static constexpr int64_t kMostKeys = 256;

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

  int64_t count = 0;
  const float* keys = nullptr;
  int64_t key_stride = 0;
  int64_t key_length = 0;
  const float* values = nullptr;
  int64_t value_stride = 0;
  int64_t value_length = 0;

  // For each row: its largest score, the sum of exp(score - largest), and the values weighed so.
  static constexpr int64_t kLargest = 0;
  static constexpr int64_t kSum = 1;
  static constexpr int64_t kValues = 2;
  float* partials = nullptr;
};

using KeyRangeKernel = void (*)(const KeyRange& range);
KeyRangeKernel KeyRangeKernelFor(Isa isa);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_KERNELS_FEW_QUERIES_H_
