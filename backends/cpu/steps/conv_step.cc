// Convolution and its filter's gradient, as matrix products that read the input image in place.
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/fused/loop.h"
#include "backends/cpu/steps/conv_products.h"
#include "backends/cpu/steps/conv_shape.h"
#include "backends/cpu/steps/gemm.h"
#include "backends/cpu/steps/padded_image.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

class ConvStep : public Step {
 public:
  // With `reorder`, the product of this size goes to the workspace, and is copied from there.
  ConvStep(PaddedImage image, Gemm gemm, std::optional<Loop> reorder = {}, int64_t product_size = 0)
      : image_(std::move(image)),
        gemm_(std::move(gemm)),
        reorder_(std::move(reorder)),
        product_bytes_(AlignedBytes(product_size)) {}

  absl::Status Prepare(sdk::Context context) override { return gemm_.Prepare(context); }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    std::byte* rest = static_cast<std::byte*>(workspace) + product_bytes_;
    gemm_.Run(image_.Get(operands, rest), operands, reorder_ ? workspace : results[0],
              rest + image_.workspace_bytes());
    if (reorder_) reorder_->Run(&workspace, results[0], nullptr);
    return {};
  }
  const char* kernel() const override {
    return reorder_ ? "filter_gradient" : gemm_.multiplies_pairs() ? "bfloat16_conv" : "conv";
  }
  size_t workspace_bytes() const override {
    return product_bytes_ + image_.workspace_bytes() + gemm_.workspace_bytes();
  }
  double flops() const override { return gemm_.flops(); }

 private:
  PaddedImage image_;
  Gemm gemm_;
  std::optional<Loop> reorder_;
  int64_t product_bytes_;
};

}  // namespace

// A row is an output pixel, and its elements are the window's taps times the group's channels.
std::unique_ptr<Step> PlanDirectConv(const ConvShape& shape, const Region& region,
                                     const Device& device) {
  if (!CanMultiply(shape.x, shape.filter, device)) return nullptr;
  std::optional<Epilogue> epilogue =
      Epilogue::PlanNarrowing(region, shape.out_channels, true, device);
  std::optional<PaddedImage> image = PaddedImage::Plan(shape, device);
  if (!epilogue || !image) return nullptr;
  Access filter = shape.filter;
  filter.view = shape.FilterByTaps();
  GemmGeometry geometry = GeometryOf(shape, image->pixels(), image->window(), /*any_step=*/false);
  Panels panels = PanelsByGroup(shape, filter, device, PairedRun(shape.x, geometry.run_length));
  Gemm gemm(std::move(geometry), std::move(panels), *std::move(epilogue), device);
  return std::make_unique<ConvStep>(*std::move(image), std::move(gemm));
}

std::unique_ptr<Step> PlanConv(const Region& region, const Device& device) {
  const std::optional<ConvShape> shape = ConvShape::Of(region);
  if (!shape) return nullptr;
  // A copy ahead of the depthwise kernel costs far less than a product for each group.
  const bool needs_copy = !shape->x.view.IsContiguous() || shape->x.dtype != GT_F32;
  if (needs_copy && SuitsDepthwise(*shape, device)) return nullptr;
  return PlanDirectConv(*shape, region, device);
}

// A row is a tap and a channel, and its elements are the output pixels.
std::unique_ptr<Step> PlanFilterGradient(const Region& region, const Device& device) {
  const std::optional<ConvShape> shape = ConvShape::Of(region);
  if (!shape || region.result().node() != region.anchor()) return nullptr;
  std::optional<PaddedImage> image = PaddedImage::Plan(*shape, device);
  std::optional<Access> gradient = region.Operand(region.anchor(), 1);
  if (!image || !gradient) return nullptr;
  const int64_t outputs = shape->out_channels;
  gradient->view =
      gradient->view.Reshaped({image->pixels().element_count(), outputs}).value_or(gradient->view);

  const int64_t taps = shape->taps();
  const int64_t channels = shape->channels / shape->groups;
  const int64_t stride = OddLines(outputs);
  const Access product = {.view = {{outputs, channels, taps}, {1, stride, channels * stride}}};
  std::optional<Loop> reorder =
      Loop::Plan(Expression::CopyOf(product), StridedView::Packed(product.view.sizes), device);
  if (!reorder) return nullptr;
  GemmGeometry geometry = GeometryOf(*shape, image->window(), image->pixels(), /*any_step=*/true);
  geometry.out_cols = stride;
  Gemm gemm(std::move(geometry), PanelsByGroup(*shape, *gradient, device), Epilogue(), device);
  return std::make_unique<ConvStep>(*std::move(image), std::move(gemm), std::move(reorder),
                                    taps * channels * stride);
}

}  // namespace geartrain::cpu
