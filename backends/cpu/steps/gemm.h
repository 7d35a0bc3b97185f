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
#include "backends/cpu/steps/sharing_step.h"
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
  // Which rows of the output a product gives, if not consecutive ones. The last axis has the step
  // that an interleaved epilogue was planned for.
  std::optional<StridedView> out_rows;
  // Whether many steps read the same B, as those of a recurrent layer do.
  bool b_recurs = false;
  // Whether the sums start from a lone addend. That suits a weight's gradient, whose A is or was
  // transposed, and which is often added to a running sum.
  bool accumulates = false;
};

// Whether the kernels take these factors: float32 times float32 or a narrow constant, or else two
// bfloat16 matrices where the processor multiplies those.
bool CanMultiply(const Access& a, const Access& b, const Device& device);

// What Panels needs to know of a left-hand matrix whose runs have this length.
inline int64_t PairedRun(const Access& a, int64_t run_length) {
  return a.dtype == GT_BF16 ? run_length : 0;
}

// A is bfloat16 where B is in pairs, and otherwise float32. The result has the epilogue's type.
class Gemm {
 public:
  Gemm(GemmGeometry geometry, Panels b, Epilogue epilogue, const Device& device);

  absl::Status Prepare(sdk::Context context);
  int64_t workspace_bytes() const { return SharedBytes() + threads_ * ScratchBytes(); }
  double flops() const;
  bool multiplies_pairs() const { return b_.storage() == Storage::kPairs; }
  // Null unless the sums start from the addend, whose memory the result may then take.
  const Access* starting_sums() const {
    return geometry_.accumulates ? epilogue_.lone_addend() : nullptr;
  }
  void Run(const void* a, const void* const* operands, void* out, std::byte* workspace) const;

  // For a SharingStep. It needs one product, whose rows are each a run of neighbours.
  bool has_plain_rows() const;
  const Panels& b() const { return b_; }
  const Epilogue& epilogue() const { return epilogue_; }
  int64_t rows() const { return rows_; }
  int64_t lined_up_row_bytes() const;
  int64_t shared_scratch_bytes() const;
  void LineUp(const void* a, std::byte* rows) const;
  void Multiply(const SharedBlock& shared) const;

 private:
  // Some whole runs, or a part of one. Lengths count rows of the packed B.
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
  int64_t ScratchBytes() const {
    return part_bytes_ + epilogue_.scratch_bytes() + sums_bytes_ + copy_bytes_ + totals_bytes_;
  }
  int64_t TermsPerRow() const { return multiplies_pairs() ? 2 : 1; }
  bool ReadsInOrder() const;
  // The most that one task has.
  int64_t TaskRows() const;
  int64_t TaskCols() const;
  void ChooseBlocking(const Device& device);
  void PlanTotals();
  void PlanSums();
  void PlanCopies();
  // Gives the block its part of a transposed A as plain rows.
  void CopyRows(const void* corner, std::byte* copy, GemmBlock& block) const;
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
  // Whether B is in L2 from the step before. To request it would then only hold up its loads.
  bool b_is_near_ = false;
  // Not 0 where a block is packed or widened.
  int64_t part_bytes_ = 0;
  // Not 0 where a product is so deep that its parts meet in double precision.
  int64_t totals_bytes_ = 0;
  // Not 0 where each thread keeps its sums to itself.
  int64_t sums_bytes_ = 0;
  int64_t sums_stride_ = 0;
  // Not 0 where each block of a transposed A is copied.
  int64_t copy_bytes_ = 0;
  // A task is one product's block of rows, times a group of panels.
  int64_t row_blocks_ = 1;
  int64_t panel_groups_ = 1;
  // Rows that are evenly spaced need only one block's offsets.
  std::optional<int64_t> row_stride_;
  OffsetTable row_offsets_;
  OffsetTable out_lines_;
  std::vector<int64_t> run_offsets_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_GEMM_H_
