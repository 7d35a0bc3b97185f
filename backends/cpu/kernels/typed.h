// Kernels that come in a version for each dtype. Strides count elements.
#ifndef BACKENDS_CPU_KERNELS_TYPED_H_
#define BACKENDS_CPU_KERNELS_TYPED_H_

#include <cstdint>
#include <string_view>

#include "backends/cpu/kernels/kernels.h"
#include "geartrain/types.h"

namespace geartrain::cpu {

// Takes any strides. `out` must lie apart from the argument.
TileKernel CopyKernelFor(Isa isa, int64_t element_bytes);

// These two give null where they have no kernel.
//
// Arithmetic, logic, comparisons and conversions. Column strides are 1, or for an argument 0,
// except in integer division. That throws std::domain_error if a divisor is 0.
TileKernel FindArithmetic(Isa isa, std::string_view op, gt_dtype operand, gt_dtype result);
// The functions of float32 and float64 that ElementwiseKernels lacks. Column strides are 1.
TileKernel FindFunction(Isa isa, std::string_view op, gt_dtype dtype);

// Combines row i of `updates` into `out` at places[i], if that lies in [first_place, last_place).
struct ScatteredRows {
  const void* updates = nullptr;
  int64_t row_stride = 0;
  const int64_t* places = nullptr;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t first_place = 0;
  int64_t last_place = 0;
  void* out = nullptr;
};

// One way to combine elements, such as their sum. In a maximum or minimum, NaN wins.
struct Combiner {
  // The most columns that a kernel takes where it walks down them.
  static constexpr int64_t kMostCols = 1024;

  // float64 for the sums and products of float32, and otherwise the elements' own.
  gt_dtype total_dtype = GT_F32;
  // Each gives one total for each row or column.
  void (*reduce_rows)(const Tile& x, int64_t rows, int64_t cols, void* totals) = nullptr;
  void (*reduce_columns)(const Tile& x, int64_t rows, int64_t cols, void* totals) = nullptr;
  // Divides floats, and gives the elements' type.
  void (*finish)(const void* totals, int64_t count, int64_t divisor, void* out) = nullptr;
  // `out` has the strides of `x`, and may be it.
  void (*scan_rows)(const Tile& x, int64_t rows, int64_t cols, void* out) = nullptr;
  void (*scan_columns)(const Tile& x, int64_t rows, int64_t cols, void* out) = nullptr;
  void (*scatter)(const ScatteredRows& rows) = nullptr;
  // out[i] combines x[taps[t] + i * step] over all t.
  void (*reduce_windows)(const void* x, const int64_t* taps, int64_t tap_count, int64_t step,
                         int64_t count, void* out) = nullptr;
  // Only for a maximum or minimum: where it first occurs.
  void (*search_rows)(const Tile& x, int64_t rows, int64_t cols, int64_t* places) = nullptr;
  void (*search_columns)(const Tile& x, int64_t rows, int64_t cols, int64_t* places) = nullptr;
};

// `kind` is that of the IR. "replace" can only scatter. Null where there is none.
const Combiner* FindCombiner(Isa isa, std::string_view kind, gt_dtype dtype);

// A *rank* is an unsigned number that sorts as its element does, with NaN the largest. A *key* is a
// rank above the element's place, in 64 bits or, for 8-byte elements, 128. So keys are distinct,
// and any sort of them is stable.
struct KeyedLine {
  const void* x = nullptr;
  int64_t step = 1;
  bool descending = false;
};

// Writes the keys of those elements from `first` up to `last` whose rank is at most `highest`, and
// gives their number.
using KeyKernel = int64_t (*)(const KeyedLine& line, int64_t first, int64_t last, uint64_t highest,
                              uint64_t* keys);
// Null where there is none.
KeyKernel FindKeyKernel(Isa isa, gt_dtype dtype);

// out[row][col] = the sum over the terms of weights[term][row] * x[places[term][row] + col].
struct Blend {
  static constexpr int64_t kMostTerms = 4;

  const float* x = nullptr;
  int64_t terms = 0;
  const int64_t* places[kMostTerms] = {};
  const float* weights[kMostTerms] = {};
  int64_t rows = 0;
  int64_t cols = 0;
  float* out = nullptr;
};

// Indices into an axis of `size` elements.
struct IndexRun {
  const int64_t* indices = nullptr;
  int64_t step = 1;
  int64_t count = 0;
  int64_t size = 0;
  bool wraps = false;  // Whether negative ones count from the end.
};

struct IndexKernels {
  // Adds each index times `stride` to its place. False if one is out of range.
  bool (*add_offsets)(const IndexRun& run, int64_t stride, int64_t* places);
  // Packs the `cols` elements that start at each place.
  void (*gather)(const void* table, const int64_t* places, int64_t count, int64_t cols,
                 int64_t element_bytes, void* out);
  void (*blend)(const Blend& blend);
};
IndexKernels IndexKernelsFor(Isa isa);

// C = clamp(A B + bias) for a few columns, with vectors along the depth. It reads these members of
// the block: rows, cols, a, row_offsets, run_offsets, runs, run_length, b, c, c_stride, bias and
// clamp. B is float32, and lies column by column.
inline constexpr int64_t kMostDottedCols = 4;
GemmKernel DotKernelFor(Isa isa);

// C (+)= A B, where A's element is at a[row_offsets[row] + depth_offsets[k]].
struct WideBlock {
  int64_t rows = 0;
  int64_t cols = 0;  // At most WideKernels::panel_width.
  int64_t depth = 0;
  const void* a = nullptr;
  const int64_t* row_offsets = nullptr;
  const int64_t* depth_offsets = nullptr;
  // Each row has room for whole vectors.
  const void* b = nullptr;
  int64_t b_stride = 0;
  void* c = nullptr;
  int64_t c_stride = 0;
  bool accumulate = false;
};

// Products of 8-byte elements: float64, or int64 that wraps.
struct WideKernels {
  int64_t lanes;
  int64_t tile_rows;
  int64_t panel_width;
  void (*multiply)(const WideBlock& block);
  // Of two runs of neighbours.
  void (*dot)(const void* a, const void* b, int64_t count, void* out);
};
WideKernels WideKernelsFor(Isa isa, gt_dtype dtype);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_KERNELS_TYPED_H_
