// Winograd's convolution: 3 x 3 filters with 2.25 or 4 times fewer multiplications.
//
// It would spread a NaN, an infinity or an outlier's rounding error over a whole tile. So a call
// that meets one starts again with the direct method.
#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/fused/epilogue.h"
#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/conv_shape.h"
#include "backends/cpu/steps/steps.h"
#include "backends/cpu/steps/winograd_filter.h"
#include "support/status_macros.h"

namespace geartrain::cpu {
namespace {

constexpr size_t kMaxOperands = 64;

int64_t TileCount(const ConvShape& shape, int64_t size) {
  return shape.batch * CeilDiv(shape.axes[0].out, size) * CeilDiv(shape.axes[1].out, size);
}

// The binary exponents of the tiles' largest results.
class Magnitudes {
 public:
  void Add(float largest) {
    const int64_t exponent = std::bit_cast<uint32_t>(largest) >> 23 & kNotFinite;
    highest_ = std::max(highest_, exponent);
    sum_ += exponent;
    count_ += exponent > 0 ? 1 : 0;
  }
  void Add(const Magnitudes& other) {
    highest_ = std::max(highest_, other.highest_);
    sum_ += other.sum_;
    count_ += other.count_;
  }
  // Whether no tile is over 2^7 times the geometric mean. Those of zeros do not count.
  bool AreAlike() const { return highest_ < kNotFinite && (highest_ - 7) * count_ <= sum_; }

 private:
  static constexpr int64_t kNotFinite = 255;
  int64_t highest_ = 0;
  int64_t sum_ = 0;
  int64_t count_ = 0;
};

class WinogradStep : public Step {
 public:
  WinogradStep(const ConvShape& shape, int64_t size, Epilogue epilogue,
               std::unique_ptr<Step> direct, size_t operand_count, const Device& device)
      : shape_(shape),
        size_(size),
        tiles_(TileCount(shape, size)),
        threads_(device.ThreadsForFlops(shape.flops() / 4)),
        filter_(size + 2, PanelLayout(shape.channels, shape.out_channels, 1, device.gemm),
                device.threads),
        epilogue_(std::move(epilogue)),
        direct_(std::move(direct)),
        operand_count_(operand_count),
        gemm_(device.gemm),
        transforms_(device.winograd[size / 4]),
        zeros_(shape.channels) {
    // A block's points stay in L2, unless it would be too short to pay for fetching the filter.
    const int64_t tile_bytes = filter_.points() * AlignedBytes(shape.channels + gemm_.panel_width);
    const int64_t wanted = std::max(device.l2_bytes / 2 / tile_bytes, 5 * gemm_.tile_rows);
    blocks_ = RoundUp(CeilDiv(tiles_, wanted), threads_);
    const int64_t tallest = CeilDiv(tiles_, blocks_);
    // Odd numbers of cache lines keep the points in different cache sets.
    const auto odd_lines = [](int64_t floats) { return (CeilDiv(floats, 16) | 1) * 16; };
    input_stride_ = odd_lines(tallest * shape.channels);
    product_stride_ = odd_lines(tallest * gemm_.panel_width);
    row_offsets_ = StridedView{{tallest}, {shape.channels}}.Positions();
  }

  absl::Status Prepare(sdk::Context context) override {
    GT_RETURN_IF_ERROR(direct_->Prepare(context));
    return ToAbsl(
        context.Pack(shape_.filter.operand, std::make_unique<WinogradFilter>(filter_), &packed_));
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    auto* scratch = static_cast<std::byte*>(workspace);
    std::mutex mutex;
    Magnitudes all;
    ParallelFor(threads_, blocks_, [&](int64_t block, int thread) {
      const Magnitudes own = RunBlock(block, operands, static_cast<float*>(results[0]),
                                      scratch + thread * ScratchBytes());
      const std::scoped_lock lock(mutex);
      all.Add(own);
    });
    if (all.AreAlike()) return {};
    filter_.Recover(static_cast<const float*>(packed_), static_cast<float*>(workspace));
    std::array<const void*, kMaxOperands> with_filter;
    std::copy_n(operands, operand_count_, with_filter.begin());
    with_filter[shape_.filter.operand] = workspace;
    return direct_->Run(with_filter.data(), results, scratch + FilterBytes());
  }
  const char* kernel() const override { return "winograd_conv"; }
  size_t workspace_bytes() const override {
    return std::max<size_t>(threads_ * ScratchBytes(), FilterBytes() + direct_->workspace_bytes());
  }
  double flops() const override {
    return 2.0 * static_cast<double>(tiles_ * filter_.points()) *
           static_cast<double>(shape_.channels * shape_.out_channels);
  }

 private:
  struct Corner {
    int64_t image, row, col;
  };

  int64_t FilterBytes() const { return AlignedBytes(shape_.filter.operand_elements); }
  int64_t PointBytes() const {
    return AlignedBytes(filter_.points() * (input_stride_ + product_stride_));
  }
  int64_t ScratchBytes() const { return PointBytes() + epilogue_.scratch_bytes(); }

  Corner CornerOf(int64_t tile) const {
    const int64_t down = CeilDiv(shape_.axes[0].out, size_);
    const int64_t across = CeilDiv(shape_.axes[1].out, size_);
    return {tile / across / down, tile / across % down * size_, tile % across * size_};
  }

  void ToPoints(const float* x, int64_t tile, float* points) const {
    const Corner corner = CornerOf(tile);
    const sdk::Ints& strides = shape_.x.view.strides;
    std::array<const float*, 36> pixels;
    const float** next = pixels.data();
    for (int64_t i = 0, row = corner.row - shape_.axes[0].low; i < filter_.side(); ++i, ++row) {
      for (int64_t j = 0, col = corner.col - shape_.axes[1].low; j < filter_.side(); ++j, ++col) {
        const bool inside =
            row >= 0 && row < shape_.axes[0].in && col >= 0 && col < shape_.axes[1].in;
        *next++ = inside ? x + corner.image * strides[0] + row * strides[1] + col * strides[2]
                         : zeros_.data();
      }
    }
    transforms_.to_points(pixels.data(), shape_.channels, points, input_stride_);
  }

  void Multiply(int64_t panel, int64_t rows, const float* inputs, float* products) const {
    static constexpr int64_t kOneRun = 0;
    const PanelLayout& layout = filter_.layout();
    const auto* packed = static_cast<const float*>(packed_);
    GemmBlock block = {.rows = rows,
                       .cols = layout.width(panel),
                       .row_offsets = row_offsets_.data(),
                       .run_offsets = &kOneRun,
                       .run_length = shape_.channels,
                       .c_stride = gemm_.panel_width};
    block.upcoming_bytes = shape_.channels * block.cols * int64_t{sizeof(float)};
    for (int64_t point = 0; point < filter_.points(); ++point) {
      const bool last = point + 1 == filter_.points() && panel + 1 == layout.panels();
      block.a = inputs + point * input_stride_;
      block.b = packed + filter_.offset(panel, point);
      block.c = products + point * product_stride_;
      block.upcoming = last ? packed : packed + filter_.offset(panel, point + 1);
      gemm_.multiply(block);
    }
  }

  float ToPixels(int64_t tile, int64_t panel, const float* points, const void* const* operands,
                 float* out, std::byte* scratch) const {
    const Corner corner = CornerOf(tile);
    const int64_t height = shape_.axes[0].out;
    const int64_t width = shape_.axes[1].out;
    const int64_t pixel = (corner.image * height + corner.row) * width + corner.col;
    const int64_t channel = filter_.layout().first_col(panel);
    const WinogradOutput output = {.channels = filter_.layout().cols(panel),
                                   .points = points,
                                   .point_stride = product_stride_,
                                   .rows = std::min(size_, height - corner.row),
                                   .cols = std::min(size_, width - corner.col),
                                   .row_stride = width * shape_.out_channels,
                                   .col_stride = shape_.out_channels,
                                   .bias = epilogue_.Bias(operands, channel),
                                   .addend = epilogue_.Addend(operands, pixel, channel),
                                   .clamp = epilogue_.clamp(),
                                   .out = out + pixel * shape_.out_channels + channel};
    const float largest = transforms_.to_pixels(output);
    for (int64_t row = 0; row < output.rows && epilogue_.has_rest(); ++row)
      epilogue_.Finish(operands, out, pixel + row * width, output.cols, channel, output.channels,
                       scratch);
    return largest;
  }

  Magnitudes RunBlock(int64_t block, const void* const* operands, float* out,
                      std::byte* scratch) const {
    const int64_t first = tiles_ * block / blocks_;
    const int64_t rows = tiles_ * (block + 1) / blocks_ - first;
    auto* inputs = reinterpret_cast<float*>(scratch);
    float* products = inputs + filter_.points() * input_stride_;
    for (int64_t row = 0; row < rows; ++row)
      ToPoints(shape_.x.Floats(operands), first + row, inputs + row_offsets_[row]);
    Magnitudes magnitudes;
    for (int64_t panel = 0; panel < filter_.layout().panels(); ++panel) {
      Multiply(panel, rows, inputs, products);
      for (int64_t row = 0; row < rows; ++row) {
        magnitudes.Add(ToPixels(first + row, panel, products + row * gemm_.panel_width, operands,
                                out, scratch + PointBytes()));
      }
    }
    return magnitudes;
  }

  ConvShape shape_;
  int64_t size_;  // Of a tile's side, in output pixels.
  int64_t tiles_;
  int threads_;
  WinogradFilter filter_;
  Epilogue epilogue_;
  std::unique_ptr<Step> direct_;
  size_t operand_count_;
  GemmKernels gemm_;
  WinogradKernels transforms_;
  std::vector<float> zeros_;
  int64_t blocks_;
  int64_t input_stride_;
  int64_t product_stride_;
  std::vector<int64_t> row_offsets_;
  const void* packed_ = nullptr;
};

bool Suits(const ConvShape& shape) {
  // With fewer channels, the transforms cost more than the products save.
  constexpr int64_t kLeastChannels = 32;
  const auto plain = [](const ConvAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.input_dilation == 1;
  };
  const Access& filter = shape.filter;
  return shape.axes.size() == 2 && std::ranges::all_of(shape.axes, plain) && shape.groups == 1 &&
         std::min(shape.channels, shape.out_channels) >= kLeastChannels &&
         shape.x.view.strides.back() == 1 && filter.packable && filter.view.IsContiguous() &&
         filter.view.element_count() == filter.operand_elements;
}

}  // namespace

std::unique_ptr<Step> PlanWinogradConv(const Region& region, const Device& device) {
  const std::optional<ConvShape> shape = ConvShape::Of(region);
  if (!device.allows_winograd || !shape || !Suits(*shape) || region.operand_count() > kMaxOperands)
    return nullptr;
  // The filter grows 1.8 or 4 times, so each thread needs enough tiles to pay for reading it.
  const int64_t least_tiles = std::max(32, 12 * device.threads);
  const int64_t pixels = shape->batch * shape->axes[0].out * shape->axes[1].out;
  const auto pays = [&](int64_t size) {
    const int64_t tiles = TileCount(*shape, size);
    return tiles >= least_tiles && 2 * tiles * size * size <= 3 * pixels;
  };
  const int64_t size = pays(4) ? 4 : 2;
  if (!pays(size)) return nullptr;
  std::optional<Epilogue> epilogue = Epilogue::Plan(region, shape->out_channels, true, device);
  if (epilogue && epilogue->addend_stride() != shape->out_channels)
    epilogue = Epilogue::Plan(region, shape->out_channels, false, device);
  ConvShape changing = *shape;
  changing.filter.packable = false;
  std::unique_ptr<Step> direct = PlanDirectConv(changing, region, device);
  if (!epilogue || direct == nullptr) return nullptr;
  return std::make_unique<WinogradStep>(*shape, size, *std::move(epilogue), std::move(direct),
                                        region.operand_count(), device);
}

}  // namespace geartrain::cpu
