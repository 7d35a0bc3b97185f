// Convolution as a matrix product whose rows are read straight from the input image.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/fused/loop.h"
#include "backends/cpu/steps/conv_shape.h"
#include "backends/cpu/steps/gemm.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

// Copies the input into a packed image that includes its padding and dilation, so that the kernel
// needs no edge cases.
class PaddedImage {
 public:
  static std::optional<PaddedImage> Plan(const ConvShape& shape, const Device& device) {
    const int64_t rank = shape.x.view.rank();
    sdk::Ints sizes = shape.x.view.sizes;
    sdk::Ints kept = sizes;
    sdk::Ints source_starts(rank, 0);
    sdk::Ints starts(rank, 0);
    sdk::Ints steps(rank, 1);
    double elements = static_cast<double>(shape.batch * shape.channels);
    for (int64_t i = 1; i < rank - 1; ++i) {
      const ConvAxis& axis = shape.axes[i - 1];
      sizes[i] = axis.extent();
      steps[i] = axis.input_dilation;
      source_starts[i] = axis.low < 0 ? CeilDiv(-axis.low, steps[i]) : 0;
      starts[i] = axis.low + source_starts[i] * steps[i];
      kept[i] = std::min(axis.in - source_starts[i], CeilDiv(sizes[i] - starts[i], steps[i]));
      elements *= static_cast<double>(sizes[i]);
      if (kept[i] <= 0) return std::nullopt;
    }
    if (elements > 0x1p48) return std::nullopt;

    PaddedImage image;
    image.view_ = StridedView::Packed(sizes);
    image.PlanZeros(starts, kept, steps, device);
    Access source = shape.x;
    source.view = source.view.Sliced(source_starts, kept, sdk::Ints(rank, 1));
    image.copy_ =
        Loop::Plan(Expression::CopyOf(source), image.view_.Sliced(starts, kept, steps), device);
    return image;
  }

  const StridedView& view() const { return view_; }

  void Fill(const void* const* operands, void* image) const {
    static constexpr float kZero = 0;
    const void* const zero = &kZero;
    for (const Loop& loop : zeros_) loop.Run(&zero, image, nullptr);
    if (copy_) copy_->Run(operands, image, nullptr);
  }

 private:
  // Clears the borders alone, unless dilation leaves holes everywhere.
  void PlanZeros(const sdk::Ints& starts, const sdk::Ints& kept, const sdk::Ints& steps,
                 const Device& device) {
    const auto clear = [&](int64_t axis, int64_t first, int64_t last) {
      if (first >= last) return;
      StridedView part = view_;
      part.offset = first * part.strides[axis];
      part.sizes[axis] = last - first;
      const Access zero{0, GT_F32, StridedView().BroadcastTo(part.sizes)};
      if (auto loop = Loop::Plan(Expression::CopyOf(zero), part, device))
        zeros_.push_back(*std::move(loop));
    };
    if (std::ranges::max(steps) > 1) return clear(0, 0, view_.sizes[0]);
    for (int64_t axis = 1; axis < view_.rank() - 1; ++axis) {
      clear(axis, 0, starts[axis]);
      clear(axis, starts[axis] + kept[axis], view_.sizes[axis]);
    }
  }

  StridedView view_;
  std::vector<Loop> zeros_;
  std::optional<Loop> copy_;
};

class ConvStep : public Step {
 public:
  ConvStep(Access x, std::optional<PaddedImage> padded, Gemm gemm)
      : x_(std::move(x)),
        padded_(std::move(padded)),
        image_bytes_(padded_ ? AlignedBytes(padded_->view().element_count()) : 0),
        gemm_(std::move(gemm)) {}

  absl::Status Prepare(sdk::Context context) override { return gemm_.Prepare(context); }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    if (padded_) padded_->Fill(operands, workspace);
    gemm_.Run(padded_ ? static_cast<const float*>(workspace) : x_.Floats(operands), operands,
              static_cast<float*>(results[0]), static_cast<std::byte*>(workspace) + image_bytes_);
    return {};
  }
  const char* kernel() const override { return "conv"; }
  size_t workspace_bytes() const override { return image_bytes_ + gemm_.workspace_bytes(); }
  double flops() const override { return gemm_.flops(); }

 private:
  Access x_;
  std::optional<PaddedImage> padded_;
  int64_t image_bytes_;
  Gemm gemm_;
};

// A row is an output pixel, and its elements are the window's taps times the group's channels.
GemmGeometry GeometryOf(const ConvShape& shape, const StridedView& image) {
  GemmGeometry geometry{image.Axes(0, 1)};
  StridedView window;
  for (size_t i = 0; i < shape.axes.size(); ++i) {
    const ConvAxis& axis = shape.axes[i];
    geometry.rows.sizes.push_back(axis.out);
    geometry.rows.strides.push_back(image.strides[i + 1] * axis.stride);
    window.sizes.push_back(axis.taps);
    window.strides.push_back(image.strides[i + 1] * axis.dilation);
  }
  const int64_t group_channels = shape.channels / shape.groups;
  window.sizes.push_back(group_channels);
  window.strides.push_back(1);
  window = window.Collapsed();
  const bool has_runs = window.rank() > 0 && window.strides.back() == 1;
  geometry.run_length = has_runs ? window.sizes.back() : 1;
  geometry.runs = window.Axes(0, window.rank() - (has_runs ? 1 : 0));
  geometry.out_cols = shape.out_channels;
  for (int64_t group = 0; group < shape.groups; ++group) {
    geometry.products.push_back(
        {group * group_channels, group, 0, group * (shape.out_channels / shape.groups)});
  }
  return geometry;
}

// Each group's filters as a [taps, channels, filters] matrix.
Panels FilterPanels(const ConvShape& shape, const Device& device) {
  const int64_t taps = shape.taps();
  const int64_t channels = shape.channels / shape.groups;
  const int64_t filters = shape.out_channels / shape.groups;
  Access matrix = shape.filter;
  matrix.view = {{taps, channels, filters}, {1, taps, channels * taps}, shape.filter.view.offset};
  return {matrix, StridedView{{shape.groups}, {filters * channels * taps}}.Positions(), device};
}

}  // namespace

std::unique_ptr<Step> PlanConv(const Region& region, const Device& device) {
  const std::optional<ConvShape> shape = ConvShape::Of(region);
  if (!shape) return nullptr;
  std::optional<Epilogue> epilogue = Epilogue::Plan(region, shape->out_channels, true, device);
  if (!epilogue) return nullptr;
  std::optional<PaddedImage> padded;
  const bool consecutive_channels = shape->channels == 1 || shape->x.view.strides.back() == 1;
  if (!consecutive_channels || !std::ranges::all_of(shape->axes, &ConvAxis::reads_in_place)) {
    padded = PaddedImage::Plan(*shape, device);
    if (!padded) return nullptr;
  }
  Gemm gemm(GeometryOf(*shape, padded ? padded->view() : shape->x.view),
            FilterPanels(*shape, device), *std::move(epilogue), device);
  return std::make_unique<ConvStep>(shape->x, std::move(padded), std::move(gemm));
}

}  // namespace geartrain::cpu
