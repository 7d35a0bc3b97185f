// Blocks a batch of matrix products for the caches and shares it among threads.
#ifndef BACKENDS_CPU_STEPS_GEMM_H_
#define BACKENDS_CPU_STEPS_GEMM_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "backends/cpu/device.h"
#include "backends/cpu/fused/epilogue.h"
#include "backends/cpu/steps/offset_table.h"
#include "backends/cpu/steps/panels.h"
#include "geartrain/kit/strided_view.h"
#include "geartrain/sdk/context.h"

namespace geartrain::cpu {

// Where the left-hand matrices are, and where the results go.
struct GemmGeometry {
  struct Product {
    int64_t a_offset = 0;
    // Which of the right-hand matrices.
    int64_t matrix = 0;
    // The corner of the result, in the output seen as one matrix.
    int64_t out_row = 0;
    int64_t out_col = 0;
  };

  // Element k of row i is at rows[i] + runs[k / run_length] + k % run_length * step.
  StridedView rows;
  StridedView runs;
  int64_t run_length = 0;
  std::vector<Product> products;
  int64_t out_cols = 0;
  int64_t step = 1;
};

class Gemm {
 public:
  Gemm(GemmGeometry geometry, Panels b, Epilogue epilogue, const Device& device);

  absl::Status Prepare(sdk::Context context);
  int64_t workspace_bytes() const { return SharedBytes() + threads_ * ScratchBytes(); }
  double flops() const;
  void Run(const float* a, const void* const* operands, float* out, std::byte* workspace) const;

 private:
  // Some whole runs, or a part of one.
  struct DepthBlock {
    int64_t first_run;
    int64_t runs;
    int64_t start_in_run;
    int64_t run_length;
    int64_t first_k;
    // Whether the sums so far are moved to the totals ahead of this block.
    bool flushes = false;
  };
  struct Call;

  int64_t SharedBytes() const { return packs_parts_ ? 0 : b_.workspace_bytes(); }
  int64_t ScratchBytes() const { return part_bytes_ + epilogue_.scratch_bytes() + totals_bytes_; }
  void ChooseBlocking(const Device& device);
  void PlanTotals();
  void RunTask(const Call& call, int64_t task, std::byte* scratch) const;

  GemmGeometry geometry_;
  Panels b_;
  Epilogue epilogue_;
  GemmKernels kernels_;
  int64_t rows_;
  int threads_;
  std::vector<DepthBlock> depth_blocks_;
  // Whether each block of B is packed just ahead of its use, rather than all of B at once.
  bool packs_parts_ = false;
  // Not 0 where a block is packed or widened.
  int64_t part_bytes_ = 0;
  // Not 0 where a product is so deep that its parts meet in double precision.
  int64_t totals_bytes_ = 0;
  // A task is one product's block of rows, times a group of panels.
  int64_t row_blocks_ = 1;
  int64_t panel_groups_ = 1;
  // Rows that are evenly spaced need only one block's offsets.
  std::optional<int64_t> row_stride_;
  OffsetTable row_offsets_;
  std::vector<int64_t> run_offsets_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_GEMM_H_
