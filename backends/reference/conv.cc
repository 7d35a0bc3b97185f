// Convolution and its filter's gradient, as products with the input's patches, a chunk at a time.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "backends/reference/gemm.h"
#include "backends/reference/kernel.h"
#include "backends/reference/lanes.h"
#include "backends/reference/loop.h"
#include "geartrain/kit/quantized.h"

namespace geartrain::reference {
namespace {

// Stands for the offset of a zero that padding or input dilation put in.
constexpr int64_t kZero = -1;

struct SpatialAxis {
  int64_t input_size;
  int64_t input_stride;
  int64_t filter_size;
  int64_t result_size;
  int64_t stride;
  int64_t dilation;
  int64_t input_dilation;
  int64_t low;
};

// A position is one of the result's spatial places, and a tap is one of the filter's.
template <typename Lane>
class Convolution {
 public:
  Convolution(sdk::Node node, Kernel& kernel)
      : dtype_(node.result().dtype()),
        x_dtype_(node.operand(0).dtype()),
        channels_last_(node.GetFlag("channels_last")),
        is_gradient_(node.Is("filter_gradient")),
        groups_(node.GetInt("groups")) {
    const Ints input = node.operand(0).sizes();
    const Ints strides = Strides(input);
    const Ints filter = (is_gradient_ ? node.result() : node.operand(1)).sizes();
    const Ints result = (is_gradient_ ? node.operand(1) : node.result()).sizes();
    for (size_t i = 0; i + 2 < input.size(); ++i) {
      const size_t axis = i + (channels_last_ ? 1 : 2);
      axes_.push_back({input[axis], strides[axis], filter[i + 2], result[axis],
                       node.GetInts("strides")[i], node.GetInts("dilations")[i],
                       node.GetInts("input_dilations")[i], node.GetInts("low")[i]});
    }
    batch_ = input[0];
    image_size_ = ProductFrom(input, 1);
    channel_stride_ = channels_last_ ? strides.back() : strides[1];
    outputs_ = filter[0];
    group_inputs_ = filter[1];
    taps_ = group_inputs_ == 0 ? 0 : ProductFrom(filter, 2);
    positions_ = ProductFrom(result, 1) / outputs_;

    const int64_t chunk = std::min(kGemmTile, positions_);
    image_slot_ = kernel.Reserve({image_size_});
    offsets_slot_ = kernel.Reserve({chunk, taps_});
    patches_slot_ = kernel.Reserve({chunk, group_inputs_, taps_});
    gemm_slot_ = ReserveGemmScratch(kernel);
    filter_size_ = is_gradient_ ? Product(filter) : 0;
    sums_slot_ = kernel.Reserve({2, filter_size_});
    if (node.Is("quantized_conv")) {
      scale_dtype_ = node.operand(2).dtype();
      weights_slot_ = kernel.Reserve({Product(filter)});
    }
    kernel.flops = GemmSizes{outputs_, batch_ * positions_, group_inputs_ * taps_}.flops();
  }

  absl::Status operator()(const Call& call) const {
    Lane* sums = call.Scratch<Lane>(sums_slot_);
    std::fill_n(sums, filter_size_, 0);
    if (scale_dtype_) UnpackFilter(call);
    for (int64_t image = 0; image < batch_; ++image) {
      Load(x_dtype_, call.operands[0], {image * image_size_, image_size_},
           call.Scratch<Lane>(image_slot_));
      for (int64_t first = 0; first < positions_; first += kGemmTile) {
        const int64_t count = std::min(kGemmTile, positions_ - first);
        auto* offsets = call.Scratch<int64_t>(offsets_slot_);
        for (int64_t i = 0; i < count * taps_; ++i) {
          offsets[i] = InputOffset(first + i / taps_, i % taps_);
        }
        for (int64_t group = 0; group < groups_; ++group) {
          CollectPatches(call, group, count);
          MultiplyPatches(call, image, group, first, count);
        }
        for (int64_t i = 0; i < filter_size_; ++i) sums[i] += sums[filter_size_ + i];
      }
    }
    if (is_gradient_) Store(dtype_, call.results[0], {0, filter_size_}, sums);
    return absl::OkStatus();
  }

 private:
  void UnpackFilter(const Call& call) const {
    const auto* code = static_cast<const uint8_t*>(call.operands[1]);
    auto* weight = call.Scratch<double>(weights_slot_);
    for (int64_t output = 0; output < outputs_; ++output) {
      double scale = 0;
      Load(*scale_dtype_, call.operands[2], {output, 1}, &scale);
      for (int64_t i = 0; i < group_inputs_ * taps_; ++i)
        *weight++ = (*code++ - MiddleCode(8)) * scale;
    }
  }

  // Where a tap at a position falls within one channel of the image.
  int64_t InputOffset(int64_t position, int64_t tap) const {
    int64_t offset = 0;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
      const int64_t dilated = position % axis->result_size * axis->stride +
                              tap % axis->filter_size * axis->dilation - axis->low;
      const int64_t index = dilated / axis->input_dilation;
      if (dilated < 0 || dilated % axis->input_dilation != 0 || index >= axis->input_size) {
        return kZero;
      }
      offset += index * axis->input_stride;
      position /= axis->result_size;
      tap /= axis->filter_size;
    }
    return offset;
  }

  // Lays the patches out as [positions, channels, taps], like the filter's [outputs, ...].
  void CollectPatches(const Call& call, int64_t group, int64_t count) const {
    const Lane* image = call.Scratch<Lane>(image_slot_);
    Lane* next = call.Scratch<Lane>(patches_slot_);
    for (int64_t position = 0; position < count; ++position) {
      const int64_t* offsets = call.Scratch<int64_t>(offsets_slot_) + position * taps_;
      for (int64_t channel = 0; channel < group_inputs_; ++channel) {
        const Lane* plane = image + (group * group_inputs_ + channel) * channel_stride_;
        for (int64_t tap = 0; tap < taps_; ++tap) {
          *next++ = offsets[tap] == kZero ? 0 : plane[offsets[tap]];
        }
      }
    }
  }

  void MultiplyPatches(const Call& call, int64_t image, int64_t group, int64_t first,
                       int64_t count) const {
    const int64_t group_outputs = outputs_ / groups_;
    const int64_t first_output = group * group_outputs;
    const int64_t depth = group_inputs_ * taps_;
    const int64_t output_stride = channels_last_ ? 1 : positions_;
    const int64_t position_stride = channels_last_ ? outputs_ : 1;
    const int64_t offset =
        image * outputs_ * positions_ + first_output * output_stride + first * position_stride;
    if (is_gradient_) {
      return Gemm({group_outputs, depth, count},
                  {dtype_, call.operands[1], offset, output_stride, position_stride},
                  {kLaneDtype<Lane>, call.Scratch<Lane>(patches_slot_), 0, 1, depth},
                  {kLaneDtype<Lane>, call.Scratch<Lane>(sums_slot_),
                   filter_size_ + first_output * depth, depth, 1},
                  call, gemm_slot_);
    }
    const void* filter = scale_dtype_ ? call.Scratch<double>(weights_slot_) : call.operands[1];
    Gemm({group_outputs, count, depth},
         {scale_dtype_ ? GT_F64 : dtype_, filter, first_output * depth, depth, 1},
         {kLaneDtype<Lane>, call.Scratch<Lane>(patches_slot_), 0, depth, 1},
         {dtype_, call.results[0], offset, output_stride, position_stride}, call, gemm_slot_);
  }

  gt_dtype dtype_;
  gt_dtype x_dtype_;
  bool channels_last_;
  bool is_gradient_;
  int64_t groups_;
  std::vector<SpatialAxis> axes_;
  int64_t batch_;
  int64_t image_size_;
  int64_t channel_stride_;
  int64_t outputs_;
  int64_t group_inputs_;
  int64_t taps_;
  int64_t positions_;
  size_t image_slot_;
  size_t offsets_slot_;
  size_t patches_slot_;
  size_t gemm_slot_;
  int64_t filter_size_;
  size_t sums_slot_;  // The gradient so far, and then that of one chunk.
  // Set for a quantized filter.
  std::optional<gt_dtype> scale_dtype_;
  size_t weights_slot_ = 0;
};

}  // namespace

Kernel Conv(sdk::Node node) {
  Kernel kernel;
  if (sdk::IsFloat(node.result().dtype())) {
    kernel.run = Convolution<double>(node, kernel);
  } else {
    kernel.run = Convolution<int64_t>(node, kernel);
  }
  return kernel;
}

}  // namespace geartrain::reference
