// Matrix products and convolutions in float64 and int64.
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/conv_shape.h"
#include "backends/cpu/steps/lines.h"
#include "backends/cpu/steps/offset_table.h"
#include "backends/cpu/steps/padded_image.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

constexpr int64_t kBytes = 8;

// Where the elements of a batch of products lie. Each view lists offsets.
struct Factors {
  StridedView a_batch;
  StridedView a_rows;
  StridedView a_depth;
  // The last axis of B's depth is copied at once.
  StridedView b_batch;
  StridedView b_depth;
  int64_t cols = 0;
  int64_t b_col_stride = 0;
  int64_t c_batch_stride = 0;
  int64_t c_row_stride = 0;
};

class WideProductStep : public Step {
 public:
  // With an image, A is that.
  WideProductStep(Access a, std::optional<PaddedImage> image, Access b, Factors factors,
                  const Device& device)
      : a_(std::move(a)),
        image_(std::move(image)),
        b_(std::move(b)),
        factors_(std::move(factors)),
        kernels_(WideKernelsFor(device.isa, a_.dtype)),
        copy_(CopyKernelFor(device.isa, kBytes)),
        rows_(factors_.a_rows.element_count()),
        depth_(factors_.a_depth.element_count()),
        threads_(device.ThreadsForFlops(4 * WideProductStep::flops())) {
    // A block of B's panel fills most of L1, and one of A's rows a quarter of L2.
    constexpr int64_t kPanelElements = 4096;
    depth_block_ = CeilDiv(depth_, CeilDiv(depth_, 2 * kPanelElements / kernels_.panel_width));
    const int64_t batch = factors_.a_batch.element_count();
    const int64_t tiles = CeilDiv(rows_, kernels_.tile_rows);
    const int64_t panels = CeilDiv(factors_.cols, kernels_.panel_width);
    const int64_t tasks = threads_ == 1 ? 1 : CeilDiv(int64_t{4} * threads_, batch);
    row_blocks_ = CeilDiv(rows_, std::max(device.l2_bytes / 3 / kBytes / depth_block_, int64_t{1}));
    panel_groups_ = std::min(panels, CeilDiv(tasks, row_blocks_));
    row_blocks_ = std::min(tiles, std::max(row_blocks_, CeilDiv(tasks, panel_groups_)));
    takes_dots_ = std::min(rows_, factors_.cols) == 1 && factors_.a_depth.IsContiguous() &&
                  factors_.b_depth.IsContiguous();
  }

  absl::Status Prepare(sdk::Context /*context*/) override {
    a_batch_ = OffsetTable(factors_.a_batch);
    b_batch_ = OffsetTable(factors_.b_batch);
    row_offsets_ = OffsetTable(factors_.a_rows);
    if (!takes_dots_) depth_offsets_ = OffsetTable(factors_.a_depth);
    b_runs_ = OffsetTable(factors_.b_depth.Axes(0, factors_.b_depth.rank() - 1));
    return absl::OkStatus();
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    auto* panels = static_cast<std::byte*>(workspace);
    const void* a =
        image_ ? image_->Get(operands, panels + threads_ * PanelBytes()) : StartOf(a_, operands);
    const int64_t per_product = row_blocks_ * panel_groups_;
    ParallelRanges(threads_, std::ssize(a_batch_) * per_product,
                   [&](int64_t first, int64_t last, int thread) {
                     for (int64_t task = first; task < last; ++task) {
                       const int64_t product = task / per_product;
                       RunTask(task % per_product, At(a, a_batch_[product]),
                               At(StartOf(b_, operands), b_batch_[product]),
                               At(results[0], product * factors_.c_batch_stride),
                               panels + thread * PanelBytes());
                     }
                   });
    return {};
  }
  const char* kernel() const override { return image_ ? "wide_conv" : "wide_matmul"; }
  size_t workspace_bytes() const override {
    return threads_ * PanelBytes() + (image_ ? image_->workspace_bytes() : 0);
  }
  double flops() const override {
    return 2.0 * static_cast<double>(factors_.a_batch.element_count() * rows_) *
           static_cast<double>(depth_ * factors_.cols);
  }

 private:
  static std::byte* At(const void* data, int64_t offset) { return Advance(data, offset, GT_F64); }
  int64_t PanelBytes() const { return RoundUp(depth_block_ * kernels_.panel_width * kBytes, 64); }

  void RunTask(int64_t task, const void* a, const void* b, void* c, std::byte* panel) const {
    const auto cut = [](int64_t size, int64_t unit, int64_t parts, int64_t part) {
      return std::min(size, CeilDiv(size, unit) * part / parts * unit);
    };
    const int64_t width = kernels_.panel_width;
    const int64_t first_row = cut(rows_, kernels_.tile_rows, row_blocks_, task / panel_groups_);
    const int64_t last_row = cut(rows_, kernels_.tile_rows, row_blocks_, task / panel_groups_ + 1);
    const int64_t first_col = cut(factors_.cols, width, panel_groups_, task % panel_groups_);
    const int64_t last_col = cut(factors_.cols, width, panel_groups_, task % panel_groups_ + 1);
    if (takes_dots_) {
      for (int64_t row = first_row; row < last_row; ++row) {
        for (int64_t col = first_col; col < last_col; ++col) {
          kernels_.dot(At(a, row_offsets_[row]), At(b, col * factors_.b_col_stride), depth_,
                       At(c, row * factors_.c_row_stride + col));
        }
      }
      return;
    }
    WideBlock block = {.rows = last_row - first_row,
                       .a = a,
                       .row_offsets = row_offsets_.data() + first_row,
                       .c_stride = factors_.c_row_stride};
    for (int64_t k = 0; k < depth_; k += depth_block_) {
      block.depth = std::min(depth_block_, depth_ - k);
      block.depth_offsets = depth_offsets_.data() + k;
      block.accumulate = k > 0;
      for (int64_t col = first_col; col < last_col; col += width) {
        block.cols = std::min(width, last_col - col);
        block.c = At(c, first_row * block.c_stride + col);
        Pack(At(b, col * factors_.b_col_stride), k, block, panel);
        kernels_.multiply(block);
      }
    }
  }

  // Sets where the block reads B. A single tile of rows reads it in place if it can.
  void Pack(const void* b, int64_t first_k, WideBlock& block, std::byte* panel) const {
    const int64_t run_length = factors_.b_depth.sizes.back();
    const int64_t step = factors_.b_depth.strides.back();
    if (block.rows <= kernels_.tile_rows && b_runs_.size() == 1 && factors_.b_col_stride == 1 &&
        block.cols % kernels_.lanes == 0) {
      block.b = At(b, first_k * step);
      block.b_stride = step;
      return;
    }
    block.b = panel;
    block.b_stride = RoundUp(block.cols, kernels_.lanes);
    // Stale lanes could be denormal numbers, which are slow.
    if (block.b_stride > block.cols) std::memset(panel, 0, block.depth * block.b_stride * kBytes);
    for (int64_t k = first_k; k < first_k + block.depth;) {
      const int64_t count = std::min(run_length - k % run_length, first_k + block.depth - k);
      const Tile source = {At(b, b_runs_[k / run_length] + k % run_length * step), step,
                           factors_.b_col_stride};
      copy_(&source, {At(panel, (k - first_k) * block.b_stride), block.b_stride, 1}, count,
            block.cols);
      k += count;
    }
  }

  Access a_;
  std::optional<PaddedImage> image_;
  Access b_;
  Factors factors_;
  WideKernels kernels_;
  TileKernel copy_;
  int64_t rows_;
  int64_t depth_;
  int threads_;
  int64_t depth_block_;
  int64_t row_blocks_;
  int64_t panel_groups_;
  bool takes_dots_;
  OffsetTable a_batch_;
  OffsetTable b_batch_;
  OffsetTable row_offsets_;
  OffsetTable depth_offsets_;
  OffsetTable b_runs_;
};

std::optional<std::vector<Access>> WideOperands(const Region& region) {
  const auto is_wide = [](const Access& x) { return x.dtype == GT_F64 || x.dtype == GT_I64; };
  std::optional<std::vector<Access>> operands = region.AnchorOperands();
  const bool takes =
      operands && region.result().node() == region.anchor() && is_wide((*operands)[0]);
  return takes ? operands : std::nullopt;
}

}  // namespace

std::unique_ptr<Step> PlanWideMatmul(const Region& region, const Device& device) {
  const std::optional<std::vector<Access>> operands = WideOperands(region);
  if (!operands) return nullptr;
  const sdk::Ints sizes = region.result().sizes();
  const int64_t batch = std::ssize(sizes) - 2;
  const auto [a, b] = BatchedFactors(region.anchor(), (*operands)[0].view, (*operands)[1].view);
  Factors factors = {.a_batch = a.Axes(0, batch),
                     .a_rows = a.Axes(batch, batch + 1),
                     .a_depth = a.Axes(batch + 1, batch + 2),
                     .b_batch = b.Axes(0, batch),
                     .b_depth = b.Axes(batch, batch + 1),
                     .cols = sizes.back(),
                     .b_col_stride = b.strides.back(),
                     .c_batch_stride = sizes[batch] * sizes.back(),
                     .c_row_stride = sizes.back()};
  return std::make_unique<WideProductStep>((*operands)[0], std::nullopt, (*operands)[1],
                                           std::move(factors), device);
}

// A product for each group.
std::unique_ptr<Step> PlanWideConv(const Region& region, const Device& device) {
  const std::optional<ConvShape> shape =
      WideOperands(region) ? ConvShape::OfAnyType(region) : std::nullopt;
  std::optional<PaddedImage> image = shape ? PaddedImage::Plan(*shape, device) : std::nullopt;
  if (!shape || !image) return nullptr;
  const StridedView filter = shape->FilterByTaps();
  const int64_t cols = shape->out_channels / shape->groups;
  Factors factors = {.a_batch = {{shape->groups}, {shape->channels / shape->groups}},
                     .a_rows = image->pixels(),
                     .a_depth = image->window(),
                     .b_batch = {{shape->groups}, {cols * filter.strides.back()}},
                     .b_depth = filter.Axes(0, filter.rank() - 1),
                     .cols = cols,
                     .b_col_stride = filter.strides.back(),
                     .c_batch_stride = cols,
                     .c_row_stride = shape->out_channels};
  return std::make_unique<WideProductStep>(shape->x, std::move(image), shape->filter,
                                           std::move(factors), device);
}

}  // namespace geartrain::cpu
