// Grouped products, which learn in the call how many rows each group has. A group without rows
// costs nothing, and its weights are not read.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/lines.h"
#include "backends/cpu/steps/sharing_step.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/groups.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cpu {
namespace {

constexpr int64_t kBlockRows = SharingStep::kBlockRows;

// Some of one group's rows.
struct RowBlock {
  int64_t group;
  int64_t first;
  int64_t rows;
};

// Cuts the groups into blocks, at the start of the workspace. An empty block follows the last.
class RowBlocks {
 public:
  RowBlocks(sdk::Node node, Access ends)
      : ends_(std::move(ends)),
        groups_(ends_.view.element_count()),
        rows_(node.operand(0).dim(0).raw()),
        weight_bytes_(static_cast<double>(node.operand(1).element_count()) *
                      static_cast<double>(gt_dtype_size(node.operand(1).dtype()))) {}

  int64_t groups() const { return groups_; }
  int64_t rows() const { return rows_; }
  int64_t bytes() const {
    return RoundUp((groups_ + rows_ / kBlockRows + 1) * int64_t{sizeof(RowBlock)}, 64);
  }
  std::span<const int64_t> Ends(const void* const* operands) const {
    return {reinterpret_cast<const int64_t*>(StartOf(ends_, operands)),
            static_cast<size_t>(groups_)};
  }

  // It clears the rows of the result that lie past the last group.
  std::span<const RowBlock> Cut(std::span<const int64_t> ends, void* workspace, float* result,
                                int64_t cols) const {
    auto* const blocks = static_cast<RowBlock*>(workspace);
    RowBlock* next = blocks;
    for (int64_t group = 0, start = 0; group < groups_; start = ends[group++]) {
      const int64_t rows = ends[group] - start;
      const int64_t count = CeilDiv(rows, kBlockRows);
      for (int64_t i = 0; i < count; ++i)
        *next++ = {group, start + rows * i / count, rows * (i + 1) / count - rows * i / count};
    }
    std::fill(result + ends.back() * cols, result + rows_ * cols, 0.0f);
    *next = {};
    return {blocks, next};
  }

  // Rows past the last group are not multiplied, and the weights of an empty group are not read.
  sdk::Work Skipped(const void* workspace, double flops) const {
    int64_t rows = 0;
    int64_t groups = 0;
    int64_t last_group = -1;
    for (const auto* block = static_cast<const RowBlock*>(workspace); block->rows > 0; ++block) {
      rows += block->rows;
      groups += std::exchange(last_group, block->group) != block->group ? 1 : 0;
    }
    return {flops * static_cast<double>(rows_ - rows) /
                static_cast<double>(std::max<int64_t>(rows_, 1)),
            weight_bytes_ * static_cast<double>(groups_ - groups) / static_cast<double>(groups_)};
  }

 private:
  Access ends_;
  int64_t groups_;
  int64_t rows_;
  double weight_bytes_;
};

// With few rows the time goes into reading the weights.
int ThreadsFor(std::span<const RowBlock> blocks, int64_t weights_of_group, int most) {
  int64_t rows = 0;
  for (const RowBlock& block : blocks) rows += std::max<int64_t>(block.rows, 12);
  return ThreadsForFlops(2 * static_cast<double>(rows) * static_cast<double>(weights_of_group),
                         most);
}

// Weights that change are packed a block at a time, just ahead of their use.
class GroupedStep : public Step {
 public:
  GroupedStep(sdk::Node node, std::vector<Access> operands, const Device& device)
      : blocks_(node, operands[2]),
        operands_(std::move(operands)),
        kernels_(device.gemm),
        is_outer_(node.Is("grouped_outer")),
        transposed_(!is_outer_ && node.GetFlag("transpose_b")),
        width_(node.operand(0).dim(1).raw()),
        cols_(node.result().dim(1).raw()),
        threads_(device.threads) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const std::span<const int64_t> ends = blocks_.Ends(operands);
    GT_RETURN_IF_ERROR(CheckGroupEnds(ends, blocks_.rows()));
    const float* a = operands_[0].Floats(operands);
    auto* b = const_cast<float*>(operands_[1].Floats(operands));
    auto* c = static_cast<float*>(results[0]);
    std::byte* scratch = static_cast<std::byte*>(workspace) + blocks_.bytes();
    const int64_t panels = CeilDiv(cols_, kernels_.panel_width);
    if (is_outer_) {
      const int64_t parts = CeilDiv(width_, kTallestBlock);
      ParallelFor(ThreadsForFlops(flops(), threads_), blocks_.groups() * parts * panels,
                  [&](int64_t task, int thread) {
                    const int64_t group = task / panels / parts;
                    const int64_t start = group > 0 ? ends[group - 1] : 0;
                    const int64_t row = task / panels % parts * kTallestBlock;
                    Multiply({const_cast<float*>(a) + start * width_ + row, 1, width_},
                             {b + start * cols_, cols_, 1}, std::min(kTallestBlock, width_ - row),
                             ends[group] - start, task % panels, c + (group * width_ + row) * cols_,
                             scratch + thread * ScratchBytes());
                  });
      return {};
    }
    const std::span<const RowBlock> blocks = blocks_.Cut(ends, workspace, c, cols_);
    ParallelFor(ThreadsFor(blocks, width_ * cols_, threads_), std::ssize(blocks) * panels,
                [&](int64_t task, int thread) {
                  const auto [group, first, rows] = blocks[task / panels];
                  float* matrix = b + group * width_ * cols_;
                  Multiply({const_cast<float*>(a) + first * width_, width_, 1},
                           transposed_ ? Tile{matrix, 1, width_} : Tile{matrix, cols_, 1}, rows,
                           width_, task % panels, c + first * cols_,
                           scratch + thread * ScratchBytes());
                });
    return {};
  }
  const char* kernel() const override { return is_outer_ ? "grouped_outer" : "grouped_matmul"; }
  size_t workspace_bytes() const override { return blocks_.bytes() + threads_ * ScratchBytes(); }
  double flops() const override {
    return 2 * static_cast<double>(blocks_.rows() * width_) * static_cast<double>(cols_);
  }
  sdk::Work Skipped(const void* workspace) const noexcept override {
    return is_outer_ ? sdk::Work{} : blocks_.Skipped(workspace, flops());
  }

 private:
  static constexpr int64_t kDeepestBlock = 256;
  static constexpr int64_t kTallestBlock = 2 * kBlockRows;

  int64_t ScratchBytes() const { return AlignedBytes(kDeepestBlock * kernels_.panel_width); }

  // One panel of C = A B.
  void Multiply(const Tile& a, const Tile& b, int64_t rows, int64_t depth, int64_t panel, float* c,
                std::byte* scratch) const {
    static constexpr int64_t kOneRun = 0;
    std::array<int64_t, kTallestBlock> row_offsets;
    for (int64_t row = 0; row < rows; ++row) row_offsets[row] = row * a.row_stride;
    const int64_t col = panel * kernels_.panel_width;
    GemmBlock block = {.rows = rows,
                       .cols = std::min(kernels_.panel_width, cols_ - col),
                       .row_offsets = row_offsets.data(),
                       .run_offsets = &kOneRun,
                       .a_step = a.col_stride,
                       .b = scratch,
                       .c = c + col,
                       .c_stride = cols_};
    for (int64_t row = 0; depth == 0 && row < rows; ++row)
      std::fill_n(block.c + row * cols_, block.cols, 0.0f);
    for (int64_t k = 0; k < depth; k += kDeepestBlock) {
      block.run_length = std::min(kDeepestBlock, depth - k);
      block.a = static_cast<const float*>(a.data) + k * a.col_stride;
      block.accumulate = k > 0;
      const Tile part = {static_cast<float*>(b.data) + k * b.row_stride + col * b.col_stride,
                         b.row_stride, b.col_stride};
      kernels_.pack_panel(part, block.run_length, block.cols, reinterpret_cast<float*>(scratch));
      kernels_.multiply(block);
    }
  }

  RowBlocks blocks_;
  std::vector<Access> operands_;
  GemmKernels kernels_;
  bool is_outer_;
  bool transposed_;
  int64_t width_;  // Of the first operand.
  int64_t cols_;
  int threads_;
};

}  // namespace

// Constant weights are packed as those of one wide product, in whatever form that takes them. A
// block of rows meets only the panels that hold its group's columns.
class GroupedPanelsStep : public Step {
 public:
  GroupedPanelsStep(sdk::Node node, const Access& ends, std::unique_ptr<SharingStep> whole,
                    const Device& device)
      : blocks_(node, ends),
        whole_(std::move(whole)),
        depth_(node.operand(0).dim(1).raw()),
        cols_(node.result().dim(1).raw()),
        threads_(device.threads) {}

  absl::Status Prepare(sdk::Context context) override { return whole_->Prepare(context); }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const std::span<const int64_t> ends = blocks_.Ends(operands);
    GT_RETURN_IF_ERROR(CheckGroupEnds(ends, blocks_.rows()));
    auto* out = static_cast<float*>(results[0]);
    const std::span<const RowBlock> blocks = blocks_.Cut(ends, workspace, out, cols_);
    if (blocks.empty()) return {};
    std::byte* rows = static_cast<std::byte*>(workspace) + blocks_.bytes();
    whole_->LineUp(operands, nullptr, rows);
    int64_t most_panels = 0;
    for (const RowBlock& block : blocks)
      most_panels = std::max(most_panels, EndPanel(block.group) - FirstPanel(block.group));
    const int64_t parts = CeilDiv(most_panels, whole_->panels_per_block_);
    ParallelFor(ThreadsFor(blocks, depth_ * cols_, threads_), std::ssize(blocks) * parts,
                [&](int64_t task, int thread) {
                  RunBlock(blocks[task / parts], task % parts, rows, out,
                           rows + LinedUpBytes() + thread * whole_->ThreadBytes());
                });
    return {};
  }
  const char* kernel() const override { return "grouped_matmul"; }
  size_t workspace_bytes() const override {
    return blocks_.bytes() + LinedUpBytes() + threads_ * whole_->ThreadBytes();
  }
  double flops() const override { return whole_->flops() / static_cast<double>(blocks_.groups()); }
  sdk::Work Skipped(const void* workspace) const noexcept override {
    return blocks_.Skipped(workspace, flops());
  }

 private:
  const PanelLayout& layout() const { return *whole_->sharing_.layout; }
  int64_t LinedUpBytes() const { return RoundUp(blocks_.rows() * whole_->sharing_.row_bytes, 64); }
  int64_t FirstPanel(int64_t group) const { return layout().PanelOf(group * cols_); }
  int64_t EndPanel(int64_t group) const { return layout().PanelOf((group + 1) * cols_ - 1) + 1; }

  void RunBlock(const RowBlock& block, int64_t part, const std::byte* rows, float* out,
                std::byte* scratch) const {
    constexpr int64_t kStride = SharingStep::kBlockCols;
    const int64_t first_panel = FirstPanel(block.group) + part * whole_->panels_per_block_;
    const int64_t end_panel =
        std::min(first_panel + whole_->panels_per_block_, EndPanel(block.group));
    if (first_panel >= end_panel) return;
    const int64_t pitch = whole_->sharing_.row_bytes / whole_->sharing_.offset_bytes;
    std::array<int64_t, kBlockRows> offsets;
    for (int64_t i = 0; i < block.rows; ++i) offsets[i] = (block.first + i) * pitch;
    auto* sums = reinterpret_cast<float*>(scratch);
    whole_->Multiply({rows, offsets.data(), block.rows, first_panel, end_panel, sums, kStride,
                      scratch + AlignedBytes(kBlockRows * kStride)});
    // A panel may reach into the columns of the groups beside this one.
    const int64_t corner = layout().first_col(first_panel) - block.group * cols_;
    const int64_t first = std::max<int64_t>(corner, 0);
    const int64_t end = std::min(layout().first_col(end_panel) - block.group * cols_, cols_);
    for (int64_t i = 0; i < block.rows; ++i) {
      std::memcpy(out + (block.first + i) * cols_ + first, sums + i * kStride + first - corner,
                  (end - first) * sizeof(float));
    }
  }

  RowBlocks blocks_;
  std::unique_ptr<SharingStep> whole_;
  int64_t depth_;
  int64_t cols_;
  int threads_;
};

std::unique_ptr<Step> PlanGroupedByPanels(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  if (!operands || !(*operands)[1].packable) return nullptr;
  std::unique_ptr<SharingStep> whole;
  if (node.Is("grouped_quantized_matmul")) {
    whole = PlanWholeQuantized(region, device);
  } else if (node.GetFlag("transpose_b")) {
    Access weights = (*operands)[1];
    weights.view = weights.view.Transposed({1, 0});
    whole = PlanWholeProduct((*operands)[0], weights, device);
  }
  if (!whole) return nullptr;
  return std::make_unique<GroupedPanelsStep>(node, operands->back(), std::move(whole), device);
}

std::unique_ptr<Step> PlanGrouped(const Region& region, const Device& device) {
  std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  if (!operands || (*operands)[0].dtype != GT_F32 || (*operands)[1].dtype != GT_F32) return nullptr;
  return std::make_unique<GroupedStep>(region.anchor(), *std::move(operands), device);
}

}  // namespace geartrain::cpu
