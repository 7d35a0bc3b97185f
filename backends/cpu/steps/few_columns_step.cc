// Products and convolutions with a few outputs, such as a score or the colours of a pixel.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/conv_products.h"
#include "backends/cpu/steps/padded_image.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

class FewColumnsStep : public Step {
 public:
  // With an image, A is that. The view of `columns` has the axes [col, depth...].
  static std::unique_ptr<Step> Plan(const Region& region, const Access& a,
                                    std::optional<PaddedImage> image, GemmGeometry geometry,
                                    const Access& columns, const Device& device) {
    // A shorter depth would not repay adding across the lanes.
    const int64_t lanes = device.gemm.lanes;
    const int64_t cols = geometry.out_cols;
    if (a.dtype != GT_F32 || cols > std::min(kMostDottedCols, lanes / 2) ||
        geometry.run_length < lanes ||
        geometry.runs.element_count() * geometry.run_length < 16 * cols)
      return nullptr;
    std::optional<Epilogue> epilogue = Epilogue::Plan(region, cols, false, device);
    if (!epilogue) return nullptr;
    auto step = std::make_unique<FewColumnsStep>(a, columns, std::move(geometry), device);
    step->image_ = std::move(image);
    step->epilogue_ = *std::move(epilogue);
    if (columns.dtype == GT_F32 && columns.view.IsContiguous()) return step;
    step->line_up_ =
        Loop::Plan({{columns}, {{"convert", {{Term::kLeaf, 0}}, columns.dtype, GT_F32}}},
                   StridedView::Packed(columns.view.sizes), device);
    return step->line_up_ ? std::move(step) : nullptr;
  }

  FewColumnsStep(Access a, Access columns, GemmGeometry geometry, const Device& device)
      : a_(std::move(a)),
        columns_(std::move(columns)),
        geometry_(std::move(geometry)),
        multiply_(DotKernelFor(device.isa)),
        threads_(device.ThreadsForFlops(4 * FewColumnsStep::flops())) {}

  absl::Status Prepare(sdk::Context /*context*/) override {
    row_offsets_ = OffsetTable(geometry_.rows);
    run_offsets_ = geometry_.runs.Positions();
    return absl::OkStatus();
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    std::byte* rest = static_cast<std::byte*>(workspace) + ColumnBytes();
    if (line_up_) line_up_->Run(operands, workspace, rest);
    const GemmBlock whole = {.cols = geometry_.out_cols,
                             .a = image_ ? image_->Get(operands, rest) : a_.Floats(operands),
                             .run_offsets = run_offsets_.data(),
                             .runs = std::ssize(run_offsets_),
                             .run_length = geometry_.run_length,
                             .b = line_up_ ? workspace : columns_.Floats(operands),
                             .c_stride = geometry_.out_cols,
                             .bias = epilogue_.Bias(operands, 0),
                             .clamp = epilogue_.clamp()};
    auto* out = static_cast<float*>(results[0]);
    ParallelRanges(threads_, std::ssize(row_offsets_),
                   [&](int64_t first, int64_t last, int thread) {
                     GemmBlock block = whole;
                     block.rows = last - first;
                     block.row_offsets = row_offsets_.data() + first;
                     block.c = out + first * block.c_stride;
                     multiply_(block);
                     epilogue_.Finish(operands, out, first, block.rows, 0, block.cols,
                                      rest + ImageBytes() + thread * epilogue_.scratch_bytes());
                   });
    return {};
  }
  const char* kernel() const override { return image_ ? "conv" : "matmul"; }
  size_t workspace_bytes() const override {
    return ColumnBytes() + std::max(line_up_ ? line_up_->workspace_bytes() : 0,
                                    ImageBytes() + threads_ * epilogue_.scratch_bytes());
  }
  double flops() const override {
    return 2.0 * static_cast<double>(geometry_.rows.element_count()) *
           static_cast<double>(columns_.view.element_count());
  }

 private:
  int64_t ColumnBytes() const { return line_up_ ? AlignedBytes(columns_.view.element_count()) : 0; }
  int64_t ImageBytes() const { return image_ ? image_->workspace_bytes() : 0; }

  Access a_;
  Access columns_;
  GemmGeometry geometry_;
  GemmKernel multiply_;
  int threads_;
  std::optional<PaddedImage> image_;
  std::optional<Loop> line_up_;
  Epilogue epilogue_;
  OffsetTable row_offsets_;
  std::vector<int64_t> run_offsets_;
};

}  // namespace

std::unique_ptr<Step> PlanFewColumnsMatmul(const Region& region, const Device& device) {
  const std::optional<std::vector<Access>> operands = region.AnchorOperands();
  if (!operands || region.anchor().result().dim(-1).raw() > kMostDottedCols ||
      !CanMultiply((*operands)[0], (*operands)[1], device))
    return nullptr;
  Access columns = (*operands)[1];
  const auto [a, b] = BatchedFactors(region.anchor(), (*operands)[0].view, columns.view);
  const int64_t rank = a.rank();
  const auto is_shared = [](int64_t stride) { return stride == 0; };
  if (a.strides.back() != 1 || !std::all_of(b.strides.begin(), b.strides.end() - 2, is_shared))
    return nullptr;
  columns.view = b.Axes(rank - 2, rank).Transposed({1, 0});
  columns.view.offset = b.offset;
  return FewColumnsStep::Plan(region, (*operands)[0], std::nullopt,
                              {a.Axes(0, rank - 1), {}, a.sizes.back(), {}, b.sizes.back()},
                              columns, device);
}

std::unique_ptr<Step> PlanFewColumnsConv(const Region& region, const Device& device) {
  const std::optional<ConvShape> shape = ConvShape::Of(region);
  if (!shape || shape->groups != 1 || shape->out_channels > kMostDottedCols ||
      !CanMultiply(shape->x, shape->filter, device))
    return nullptr;
  std::optional<PaddedImage> image = PaddedImage::Plan(*shape, device);
  if (!image) return nullptr;
  Access columns = shape->filter;
  sdk::Ints channels_last(columns.view.rank());
  std::iota(channels_last.begin(), channels_last.end(), 0);
  std::rotate(channels_last.begin() + 1, channels_last.begin() + 2, channels_last.end());
  columns.view = columns.view.Transposed(channels_last);
  GemmGeometry geometry = GeometryOf(*shape, image->pixels(), image->window(), /*any_step=*/false);
  return FewColumnsStep::Plan(region, shape->x, std::move(image), std::move(geometry), columns,
                              device);
}

}  // namespace geartrain::cpu
