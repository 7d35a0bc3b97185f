// The gradient of a filter that is depthwise, or whose groups would fill little of a product's
// vectors. Each task sums over its own pieces of the image's rows.
#include <algorithm>
#include <bit>
#include <memory>
#include <optional>
#include <utility>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/conv_shape.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

// These bound the chains of float32 sums. No count follows the threads, so the bits never change.
constexpr int64_t kPiecePixels = 512;
constexpr int64_t kMostPiecesInTask = 256;
constexpr int64_t kFewestTasks = 16;

class DepthwiseGradientStep : public Step {
 public:
  DepthwiseGradientStep(ConvShape shape, Access gradient, const Device& device)
      : shape_(std::move(shape)),
        gradient_(std::move(gradient)),
        height_(shape_.axes.size() == 2 ? shape_.axes[0] : ConvAxis()),
        width_(shape_.axes.back()),
        pieces_in_row_(CeilDiv(width_.out, kPiecePixels)),
        pieces_(shape_.batch * height_.out * pieces_in_row_),
        tasks_(std::max(std::min(pieces_, kFewestTasks), CeilDiv(pieces_, kMostPiecesInTask))),
        group_channels_(shape_.channels / shape_.groups),
        task_floats_(RoundUp(shape_.taps() * group_channels_ * shape_.channels, 16)),
        kernels_(device.depthwise),
        threads_(device.ThreadsForFlops(4 * shape_.flops())) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    auto* const sums = static_cast<float*>(workspace);
    ParallelFor(threads_, tasks_, [&](int64_t task, int /*thread*/) {
      float* const own = sums + task * task_floats_;
      std::fill_n(own, task_floats_, 0.0f);
      for (int64_t piece = pieces_ * task / tasks_; piece < pieces_ * (task + 1) / tasks_; ++piece)
        AddPiece(piece, operands, own);
    });
    const int64_t taps = shape_.taps();
    for (int64_t line = 0; line < taps * group_channels_; ++line) {
      const int64_t in_filter = line % group_channels_ * taps + line / group_channels_;
      for (int64_t channel = 0; channel < shape_.channels; ++channel) {
        double total = 0;
        for (int64_t task = 0; task < tasks_; ++task)
          total += sums[task * task_floats_ + line * shape_.channels + channel];
        static_cast<float*>(results[0])[channel * group_channels_ * taps + in_filter] =
            static_cast<float>(total);
      }
    }
    return {};
  }
  const char* kernel() const override { return "depthwise_gradient"; }
  size_t workspace_bytes() const override { return tasks_ * task_floats_ * sizeof(float); }
  double flops() const override { return shape_.flops(); }

 private:
  void AddPiece(int64_t piece, const void* const* operands, float* sums) const {
    const int64_t channels = shape_.channels;
    const int64_t row = piece / pieces_in_row_;
    const int64_t start = piece % pieces_in_row_ * kPiecePixels;
    const int64_t stop = std::min(start + kPiecePixels, width_.out);
    for (int64_t down = 0; down < height_.taps; ++down) {
      const int64_t y = row % height_.out * height_.stride + down * height_.dilation - height_.low;
      if (y < 0 || y >= height_.in) continue;
      const int64_t first_input = (row / height_.out * height_.in + y) * width_.in;
      for (int64_t across = 0; across < width_.taps; ++across) {
        // Output i reads the input at i * stride + shift.
        const int64_t shift = across * width_.dilation - width_.low;
        const int64_t first = std::max(start, CeilDiv(std::max<int64_t>(-shift, 0), width_.stride));
        const int64_t end =
            std::min(stop, CeilDiv(std::max<int64_t>(width_.in - shift, 0), width_.stride));
        if (first >= end) continue;
        kernels_.add_to_tap(
            {.channels = channels,
             .group_channels = group_channels_,
             .pixels = end - first,
             .gradient = gradient_.Floats(operands) + (row * width_.out + first) * channels,
             .x = shape_.x.Floats(operands) +
                  (first_input + first * width_.stride + shift) * channels,
             .x_stride = width_.stride * channels,
             .sums = sums + (down * width_.taps + across) * group_channels_ * channels});
      }
    }
  }

  ConvShape shape_;
  Access gradient_;
  ConvAxis height_;
  ConvAxis width_;
  int64_t pieces_in_row_;
  int64_t pieces_;
  int64_t tasks_;
  int64_t group_channels_;
  int64_t task_floats_;
  DepthwiseKernels kernels_;
  int threads_;
};

}  // namespace

std::unique_ptr<Step> PlanDepthwiseGradient(const Region& region, const Device& device) {
  std::optional<ConvShape> shape = ConvShape::Of(region);
  std::optional<Access> gradient = region.Operand(region.anchor(), 1);
  if (!shape || !gradient || region.result().node() != region.anchor()) return nullptr;
  const auto is_plain = [](const Access& x) { return x.dtype == GT_F32 && x.view.IsContiguous(); };
  const int64_t group_channels = shape->channels / shape->groups;
  const bool is_narrow = std::has_single_bit(static_cast<uint64_t>(group_channels)) &&
                         group_channels <= std::min<int64_t>(8, device.gemm.lanes);
  if (!is_narrow || shape->channels != shape->out_channels || shape->axes.size() > 2 ||
      shape->is_transposed() || !is_plain(shape->x) || !is_plain(*gradient))
    return nullptr;
  return std::make_unique<DepthwiseGradientStep>(*std::move(shape), *std::move(gradient), device);
}

}  // namespace geartrain::cpu
