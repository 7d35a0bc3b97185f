// Transposed convolution without the zeros between its inputs. A *phase* is the outputs at one
// offset from those inputs, and is a plain convolution with some of the taps.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/steps/conv_products.h"
#include "backends/cpu/steps/padded_image.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cpu {
namespace {

constexpr int64_t kMostPhases = 1024;

class TransposedConvStep : public Step {
 public:
  TransposedConvStep(PaddedImage image, std::vector<Gemm> phases)
      : image_(std::move(image)), phases_(std::move(phases)) {}

  absl::Status Prepare(sdk::Context context) override {
    for (Gemm& phase : phases_) GT_RETURN_IF_ERROR(phase.Prepare(context));
    return absl::OkStatus();
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const void* x = image_.Get(operands, workspace);
    std::byte* rest = static_cast<std::byte*>(workspace) + image_.workspace_bytes();
    for (const Gemm& phase : phases_) phase.Run(x, operands, results[0], rest);
    return {};
  }
  const char* kernel() const override {
    return phases_[0].multiplies_pairs() ? "bfloat16_transposed_conv" : "transposed_conv";
  }
  size_t workspace_bytes() const override {
    int64_t bytes = 0;
    for (const Gemm& phase : phases_) bytes = std::max(bytes, phase.workspace_bytes());
    return image_.workspace_bytes() + bytes;
  }
  double flops() const override {
    double flops = 0;
    for (const Gemm& phase : phases_) flops += phase.flops();
    return flops;
  }

 private:
  PaddedImage image_;
  std::vector<Gemm> phases_;
};

// One phase along one axis.
struct Phase {
  int64_t first_tap;
  ConvAxis plain;
};

// Empty unless each phase has a tap.
std::vector<Phase> PhasesOf(const ConvAxis& axis) {
  const int64_t step = axis.input_dilation;
  if (step == 1) return {{0, axis}};
  if (axis.stride != 1 || axis.dilation != 1 || axis.taps < step || step > kMostPhases) return {};
  std::vector<Phase> phases;
  for (int64_t first_out = 0; first_out < std::min(step, axis.out); ++first_out) {
    const int64_t first_tap = ((axis.low - first_out) % step + step) % step;
    phases.push_back({first_tap,
                      {.in = axis.in,
                       .out = CeilDiv(axis.out - first_out, step),
                       .taps = CeilDiv(axis.taps - first_tap, step),
                       .low = (axis.low - first_out - first_tap) / step}});
  }
  return phases;
}

// Has an output for each input that some phase reads, padding included.
ConvAxis Covering(const std::vector<Phase>& phases) {
  ConvAxis all = {.in = phases[0].plain.in, .low = phases[0].plain.low};
  for (const Phase& phase : phases) all.low = std::max(all.low, phase.plain.low);
  for (const Phase& phase : phases)
    all.out = std::max(all.out, all.low - phase.plain.low + phase.plain.extent());
  return all;
}

}  // namespace

std::unique_ptr<Step> PlanTransposedConv(const Region& region, const Device& device) {
  const std::optional<ConvShape> shape = ConvShape::Of(region);
  if (!shape || !shape->is_transposed() || !CanMultiply(shape->x, shape->filter, device))
    return nullptr;
  ConvShape covering = *shape;
  std::vector<std::vector<Phase>> phases;
  sdk::Ints out_sizes = {shape->batch};
  int64_t count = 1;
  for (ConvAxis& axis : covering.axes) {
    out_sizes.push_back(axis.out);
    count *= std::ssize(phases.emplace_back(PhasesOf(axis)));
    if (count == 0 || count > kMostPhases) return nullptr;
    axis = Covering(phases.back());
  }
  std::optional<PaddedImage> image = PaddedImage::Plan(covering, device);
  const std::optional<Epilogue> epilogue = Epilogue::PlanInterleaved(
      region, shape->out_channels, shape->axes.back().input_dilation, device);
  if (!image || !epilogue) return nullptr;

  std::vector<Gemm> products;
  for (int64_t number = 0; number < count; ++number) {
    StridedView pixels = image->pixels();
    StridedView window = image->window();
    StridedView out_rows = StridedView::Packed(out_sizes);
    Access filter = shape->filter;
    filter.view = shape->FilterByTaps();
    int64_t corner = 0;
    for (int64_t i = 0, digits = number; i < std::ssize(phases);
         digits /= std::ssize(phases[i++])) {
      const int64_t first_out = digits % std::ssize(phases[i]);
      const auto& [first_tap, plain] = phases[i][first_out];
      const int64_t step = shape->axes[i].input_dilation;
      corner += (covering.axes[i].low - plain.low) * pixels.strides[i + 1];
      pixels.sizes[i + 1] = out_rows.sizes[i + 1] = plain.out;
      window.sizes[i] = filter.view.sizes[i] = plain.taps;
      pixels.strides[i + 1] *= plain.stride;
      window.strides[i] *= plain.dilation;
      out_rows.offset += first_out * out_rows.strides[i + 1];
      out_rows.strides[i + 1] *= step;
      filter.view.offset += first_tap * filter.view.strides[i];
      filter.view.strides[i] *= step;
    }
    GemmGeometry geometry = GeometryOf(*shape, pixels, window, /*any_step=*/false);
    for (GemmGeometry::Product& product : geometry.products) product.a_offset += corner;
    geometry.out_rows = out_rows;
    Panels panels = PanelsByGroup(*shape, filter, device, PairedRun(shape->x, geometry.run_length));
    products.emplace_back(std::move(geometry), std::move(panels), *epilogue, device);
  }
  return std::make_unique<TransposedConvStep>(*std::move(image), std::move(products));
}

}  // namespace geartrain::cpu
