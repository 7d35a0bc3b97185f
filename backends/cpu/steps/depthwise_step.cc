// Convolution whose groups are single channels or fit in a vector.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "backends/cpu/fused/epilogue.h"
#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/conv_shape.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cpu {
namespace {

// From [channels, taps] to [taps, channels], in float32.
class TapMajorFilter : public sdk::Packing {
 public:
  TapMajorFilter(int64_t channels, int64_t taps, Storage storage, const GemmKernels& kernels)
      : channels_(channels), taps_(taps), storage_(storage), kernels_(kernels) {}

  std::string key() const override { return absl::StrCat("cpu depthwise ", channels_); }
  size_t packed_bytes() const override { return channels_ * taps_ * sizeof(float); }
  void Pack(const void* original, void* packed) const override {
    if (storage_ == Storage::kFloat) return Transpose(original, channels_, taps_, packed);
    for (int64_t i = 0; i < channels_ * taps_; ++i) {
      kernels_.widen(storage_, static_cast<const uint16_t*>(original) + i, 1,
                     static_cast<float*>(packed) + i % taps_ * channels_ + i / taps_);
    }
  }
  bool reversible() const override { return storage_ == Storage::kFloat; }
  void Unpack(const void* packed, void* original) const override {
    Transpose(packed, taps_, channels_, original);
  }

 private:
  static void Transpose(const void* from, int64_t rows, int64_t cols, void* to) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; ++col) {
        static_cast<float*>(to)[col * rows + row] =
            static_cast<const float*>(from)[row * cols + col];
      }
    }
  }

  int64_t channels_;
  int64_t taps_;
  Storage storage_;
  GemmKernels kernels_;
};

// The taps of one output that lie inside the input along an axis.
struct TapsInside {
  TapsInside(const ConvAxis& axis, int64_t out) {
    const int64_t start = out * axis.stride - axis.low;
    first = start < 0 ? CeilDiv(-start, axis.dilation) : 0;
    count = std::min(axis.taps, CeilDiv(axis.in - start, axis.dilation)) - first;
    first_input = start + first * axis.dilation;
  }

  int64_t first;
  int64_t count;
  int64_t first_input;
};

class DepthwiseStep : public Step {
 public:
  DepthwiseStep(ConvShape shape, Epilogue epilogue, const Device& device)
      : shape_(std::move(shape)),
        depth_(shape_.axes.size() == 3 ? shape_.axes[0] : ConvAxis()),
        height_(shape_.axes.size() >= 2 ? shape_.axes.end()[-2] : ConvAxis()),
        width_(shape_.axes.back()),
        group_(static_cast<int32_t>(shape_.channels / shape_.groups)),
        epilogue_(std::move(epilogue)),
        kernels_(device.depthwise),
        gemm_(device.gemm),
        // It runs at a fraction of the speed of a matrix product.
        threads_(device.ThreadsForFlops(4 * shape_.flops())) {}

  absl::Status Prepare(sdk::Context context) override {
    if (!shape_.filter.packable) {
      tap_offsets_ = shape_.filter.view.Axes(1, shape_.filter.view.rank()).Positions();
      return absl::OkStatus();
    }
    auto packing = std::make_unique<TapMajorFilter>(shape_.channels, group_ * shape_.taps(),
                                                    StorageOf(shape_.filter.dtype), gemm_);
    return ToAbsl(context.Pack(shape_.filter.operand, std::move(packing), &filter_));
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const float* filter = shape_.filter.packable
                              ? static_cast<const float*>(filter_)
                              : PackNow(operands, static_cast<float*>(workspace));
    ParallelRanges(threads_, shape_.batch * depth_.out * height_.out,
                   [&](int64_t first, int64_t last, int thread) {
                     std::byte* scratch = static_cast<std::byte*>(workspace) + FilterBytes() +
                                          thread * ScratchBytes();
                     for (int64_t row = first; row < last; ++row) {
                       RunRow(row, operands, filter, results[0], scratch);
                     }
                   });
    return {};
  }
  const char* kernel() const override { return "depthwise_conv"; }
  size_t workspace_bytes() const override { return FilterBytes() + threads_ * ScratchBytes(); }
  double flops() const override { return shape_.flops(); }

 private:
  int64_t FilterBytes() const {
    return shape_.filter.packable ? 0 : AlignedBytes(shape_.filter.view.element_count());
  }

  // A narrow result has no room for a row's sums.
  int64_t SumsBytes() const {
    return epilogue_.sums_lie_apart() ? AlignedBytes(width_.out * shape_.channels) : 0;
  }
  int64_t ScratchBytes() const { return SumsBytes() + epilogue_.scratch_bytes(); }

  // For a filter that is being trained, which its gradient also reads backwards.
  const float* PackNow(const void* const* operands, float* packed) const {
    const int64_t stride = shape_.filter.view.strides[0];
    float* next = packed;
    for (const int64_t offset : tap_offsets_) {
      const float* tap = shape_.filter.Floats(operands) + offset;
      for (int64_t channel = 0; channel < shape_.channels; ++channel)
        *next++ = tap[channel * stride];
    }
    return packed;
  }

  void RunRow(int64_t index, const void* const* operands, const float* filter, void* out,
              std::byte* scratch) const {
    const int64_t channels = shape_.channels;
    const TapsInside rows(height_, index % height_.out);
    const TapsInside planes(depth_, index / height_.out % depth_.out);
    const int64_t row_elements = width_.in * channels;

    DepthwiseRow row{channels,      width_.in,       width_.out, width_.taps,
                     width_.stride, width_.dilation, width_.low};
    row.group = group_;
    row.member_stride = height_.taps * width_.taps * channels;
    row.filter = filter;
    if (rows.count > 0 && planes.count > 0) {
      const int64_t plane = index / height_.out / depth_.out * depth_.in + planes.first_input;
      row.filter_rows = rows.count;
      row.filter += (planes.first * height_.taps + rows.first) * width_.taps * channels;
      row.x = shape_.x.Floats(operands) + (plane * height_.in + rows.first_input) * row_elements;
      row.x_row_stride = height_.dilation * row_elements;
      row.planes = planes.count;
      row.filter_plane_stride = row.member_stride;
      row.x_plane_stride = depth_.dilation * height_.in * row_elements;
    }
    row.bias = epilogue_.Bias(operands, 0);
    row.clamp = epilogue_.clamp();
    row.out = epilogue_.sums_lie_apart() ? reinterpret_cast<float*>(scratch)
                                         : static_cast<float*>(out) + index * width_.out * channels;
    kernels_.convolve_row(row);
    epilogue_.Finish(operands, {row.out, channels, 1}, out, index * width_.out, width_.out, 0,
                     channels, scratch + SumsBytes());
  }

  ConvShape shape_;
  ConvAxis depth_;
  ConvAxis height_;
  ConvAxis width_;
  int32_t group_;
  Epilogue epilogue_;
  DepthwiseKernels kernels_;
  GemmKernels gemm_;
  int threads_;
  const void* filter_ = nullptr;
  std::vector<int64_t> tap_offsets_;  // Unless that is packed ahead.
};

}  // namespace

bool SuitsDepthwise(const ConvShape& shape, const Device& device) {
  constexpr int64_t kWidestGroup = 8;  // From 16 up, a product for each group is as fast.
  constexpr int64_t kMostTaps = 1024;  // The kernel adds them all in one chain.
  const int64_t group = shape.channels / shape.groups;
  const int64_t lanes = device.gemm.lanes;
  return shape.channels == shape.out_channels && shape.axes.size() <= (group == 1 ? 3 : 2) &&
         shape.taps() <= kMostTaps && !shape.is_transposed() &&
         (group == 1 || (shape.groups > 1 && group <= kWidestGroup && lanes % group == 0 &&
                         shape.channels >= lanes));
}

std::unique_ptr<Step> PlanDepthwiseConv(const Region& region, const Device& device) {
  std::optional<ConvShape> shape = ConvShape::Of(region);
  if (!shape || !SuitsDepthwise(*shape, device) || !shape->x.view.IsContiguous()) return nullptr;
  Access& filter = shape->filter;
  filter.packable = filter.packable && filter.view.IsContiguous() &&
                    filter.view.element_count() == filter.operand_elements;
  if (shape->x.dtype != GT_F32 || (!filter.packable && filter.dtype != GT_F32)) return nullptr;
  std::optional<Epilogue> epilogue =
      Epilogue::PlanNarrowing(region, shape->channels, false, device);
  if (!epilogue) return nullptr;
  return std::make_unique<DepthwiseStep>(*std::move(shape), *std::move(epilogue), device);
}

}  // namespace geartrain::cpu
