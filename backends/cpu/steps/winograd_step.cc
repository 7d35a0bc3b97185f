// Winograd's convolution: 3 x 3 filters with 2.25 or 4 times fewer multiplications.
//
// Its rounding error is relative to the largest pixel of a tile, and a NaN spreads over all of it.
// So a pixel that sees only zeros is written again without it, and a call in which any other is far
// below its neighbours, or not finite, starts again with the direct method.
//
// It computes in float32 whatever the types of its operands and result.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/fused/epilogue.h"
#include "backends/cpu/fused/loop.h"
#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/conv_shape.h"
#include "backends/cpu/steps/exactness.h"
#include "backends/cpu/steps/steps.h"
#include "backends/cpu/steps/winograd_filter.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cpu {
namespace {

constexpr size_t kMaxOperands = 64;

int64_t TileCount(const ConvShape& shape, int64_t size) {
  return shape.batch * CeilDiv(shape.axes[0].out, size) * CeilDiv(shape.axes[1].out, size);
}

class WinogradStep : public Step {
 public:
  // With `widen_x`, the shape describes what that writes.
  WinogradStep(const ConvShape& shape, std::optional<Loop> widen_x, int64_t size, Epilogue epilogue,
               std::unique_ptr<Step> direct, size_t operand_count, const Device& device)
      : shape_(shape),
        widen_x_(std::move(widen_x)),
        size_(size),
        tiles_(TileCount(shape, size)),
        threads_(device.ThreadsForFlops(shape.flops() / 4)),
        filter_(size + 2, PanelLayout(shape.channels, shape.out_channels, 1, device.gemm),
                StorageOf(shape.filter.dtype), device),
        epilogue_(std::move(epilogue)),
        direct_(std::move(direct)),
        operand_count_(operand_count),
        gemm_(device.gemm),
        transforms_(device.winograd[size / 4]),
        zeros_(std::max(shape.channels, shape.out_channels)) {
    // A block's points stay in L2, unless it would be too short to pay for fetching the filter.
    const int64_t tile_bytes = filter_.points() * AlignedBytes(shape.channels + gemm_.panel_width);
    const int64_t wanted = std::max(device.l2_bytes / 2 / tile_bytes, 5 * gemm_.tile_rows);
    blocks_ = RoundUp(CeilDiv(tiles_, wanted), threads_);
    const int64_t tallest = CeilDiv(tiles_, blocks_);
    // Odd numbers of cache lines keep the points in different cache sets.
    const auto odd_lines = [](int64_t floats) { return (CeilDiv(floats, 16) | 1) * 16; };
    input_stride_ = odd_lines(tallest * shape.channels);
    product_stride_ = odd_lines(tallest * gemm_.panel_width);
    peak_floats_ = tallest * TilePeaks();
    row_offsets_ = StridedView{{tallest}, {shape.channels}}.Positions();
  }

  absl::Status Prepare(sdk::Context context) override {
    GT_RETURN_IF_ERROR(direct_->Prepare(context));
    return ToAbsl(
        context.Pack(shape_.filter.operand, std::make_unique<WinogradFilter>(filter_), &packed_));
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    std::array<const void*, kMaxOperands> wide;
    std::copy_n(operands, operand_count_, wide.begin());
    if (widen_x_) {
      widen_x_->Run(operands, workspace, nullptr);
      wide[shape_.x.operand] = workspace;
    }
    std::byte* rest = static_cast<std::byte*>(workspace) + InputBytes();
    const Output out = {static_cast<float*>(epilogue_.narrows() ? rest : results[0]), results[0]};
    std::atomic<bool> accurate = true;
    ParallelFor(threads_, blocks_, [&](int64_t block, int thread) {
      if (accurate &&
          !RunBlock(block, wide.data(), out, rest + SumsBytes() + thread * ScratchBytes()))
        accurate = false;
    });
    if (accurate) return {};
    filter_.Recover(static_cast<const float*>(packed_), reinterpret_cast<float*>(rest));
    wide[shape_.filter.operand] = rest;
    return direct_->Run(wide.data(), results, rest + FilterBytes());
  }
  const char* kernel() const override { return "winograd_conv"; }
  size_t workspace_bytes() const override {
    return InputBytes() + std::max<size_t>(SumsBytes() + threads_ * ScratchBytes(),
                                           FilterBytes() + direct_->workspace_bytes());
  }
  double flops() const override {
    return 2.0 * static_cast<double>(tiles_ * filter_.points()) *
           static_cast<double>(shape_.channels * shape_.out_channels);
  }

 private:
  struct Corner {
    int64_t image, row, col;
  };

  // The same place, unless the result is narrow.
  struct Output {
    float* sums;
    void* result;
  };

  int64_t InputBytes() const { return widen_x_ ? AlignedBytes(shape_.x.view.element_count()) : 0; }
  int64_t SumsBytes() const {
    const int64_t pixels = shape_.batch * shape_.axes[0].out * shape_.axes[1].out;
    return epilogue_.narrows() ? AlignedBytes(pixels * shape_.out_channels) : 0;
  }
  int64_t FilterBytes() const { return AlignedBytes(shape_.filter.operand_elements); }
  int64_t TilePeaks() const { return size_ * size_ * gemm_.lanes; }
  // Of a block's inputs, products and peaks.
  int64_t PointBytes() const {
    return AlignedBytes(filter_.points() * (input_stride_ + product_stride_) + peak_floats_);
  }
  int64_t ScratchBytes() const { return PointBytes() + epilogue_.scratch_bytes(); }

  Corner CornerOf(int64_t tile) const {
    const int64_t down = CeilDiv(shape_.axes[0].out, size_);
    const int64_t across = CeilDiv(shape_.axes[1].out, size_);
    return {tile / across / down, tile / across % down * size_, tile % across * size_};
  }

  // The channels under one place of a tile. What no result reads counts as padding.
  const float* Input(const float* x, const Corner& corner, int64_t down, int64_t across) const {
    const auto inside = [](const ConvAxis& axis, int64_t at) {
      return at >= axis.low && at < std::min(axis.low + axis.in, axis.out + 2);
    };
    const int64_t row = corner.row + down;
    const int64_t col = corner.col + across;
    if (!inside(shape_.axes[0], row) || !inside(shape_.axes[1], col)) return zeros_.data();
    const sdk::Ints& strides = shape_.x.view.strides;
    return x + corner.image * strides[0] + (row - shape_.axes[0].low) * strides[1] +
           (col - shape_.axes[1].low) * strides[2];
  }

  bool SeesOnlyZeros(const float* x, const Corner& pixel) const {
    for (int64_t tap = 0; tap < 9; ++tap) {
      if (!std::equal(zeros_.data(), zeros_.data() + shape_.channels,
                      Input(x, pixel, tap / 3, tap % 3)))
        return false;
    }
    return true;
  }

  void ToPoints(const float* x, int64_t tile, float* points) const {
    const Corner corner = CornerOf(tile);
    std::array<const float*, 36> pixels;
    const float** next = pixels.data();
    for (int64_t row = 0; row < filter_.side(); ++row) {
      for (int64_t col = 0; col < filter_.side(); ++col) *next++ = Input(x, corner, row, col);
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

  // Completes `output`, which has its points, channels, size and peaks, and writes it.
  void ToPixels(WinogradOutput output, const Corner& corner, int64_t channel,
                const void* const* operands, const Output& out, std::byte* scratch) const {
    const int64_t width = shape_.axes[1].out;
    const int64_t pixel = (corner.image * shape_.axes[0].out + corner.row) * width + corner.col;
    output.row_stride = width * shape_.out_channels;
    output.col_stride = shape_.out_channels;
    output.bias = epilogue_.Bias(operands, channel);
    output.addend = epilogue_.Addend(operands, pixel, channel);
    output.clamp = epilogue_.clamp();
    output.out = out.sums + pixel * shape_.out_channels + channel;
    transforms_.to_pixels(output);
    for (int64_t row = 0; row < output.rows && epilogue_.has_rest(); ++row)
      epilogue_.Finish(operands, {output.out + row * output.row_stride, output.col_stride, 1},
                       out.result, pixel + row * width, output.cols, channel, output.channels,
                       scratch + PointBytes());
  }

  int64_t RowsOf(const Corner& corner) const {
    return std::min(size_, shape_.axes[0].out - corner.row);
  }
  int64_t ColsOf(const Corner& corner) const {
    return std::min(size_, shape_.axes[1].out - corner.col);
  }

  // Mends the pixels of a tile that see only zeros. False if noise may have drowned another.
  bool Mend(const Corner& corner, float* peaks, const void* const* operands, const Output& out,
            std::byte* scratch) const {
    constexpr float kWidestRange = 128;
    std::array<float, 16> joined = {};
    transforms_.join_peaks(peaks, size_ * size_, joined.data());
    if (std::ranges::any_of(joined, [](float peak) { return std::isnan(peak); })) return false;
    const float faint = std::ranges::max(joined) / kWidestRange;
    for (int64_t row = 0; row < RowsOf(corner); ++row) {
      for (int64_t col = 0; col < ColsOf(corner); ++col) {
        if (joined[row * size_ + col] >= faint) continue;
        const Corner pixel = {corner.image, corner.row + row, corner.col + col};
        if (!SeesOnlyZeros(shape_.x.Floats(operands), pixel)) return false;
        ToPixels({.channels = shape_.out_channels,
                  .points = zeros_.data(),
                  .rows = 1,
                  .cols = 1,
                  .peaks = peaks},
                 pixel, 0, operands, out, scratch);
      }
    }
    return true;
  }

  // False if the results cannot be trusted.
  bool RunBlock(int64_t block, const void* const* operands, const Output& out,
                std::byte* scratch) const {
    const int64_t first = tiles_ * block / blocks_;
    const int64_t rows = tiles_ * (block + 1) / blocks_ - first;
    auto* inputs = reinterpret_cast<float*>(scratch);
    float* products = inputs + filter_.points() * input_stride_;
    float* peaks = products + filter_.points() * product_stride_;
    for (int64_t row = 0; row < rows; ++row)
      ToPoints(shape_.x.Floats(operands), first + row, inputs + row_offsets_[row]);
    std::fill_n(peaks, peak_floats_, 0.0f);
    for (int64_t panel = 0; panel < filter_.layout().panels(); ++panel) {
      Multiply(panel, rows, inputs, products);
      for (int64_t row = 0; row < rows; ++row) {
        const Corner corner = CornerOf(first + row);
        ToPixels({.channels = filter_.layout().cols(panel),
                  .points = products + row * gemm_.panel_width,
                  .point_stride = product_stride_,
                  .rows = RowsOf(corner),
                  .cols = ColsOf(corner),
                  .peaks = peaks + row * TilePeaks()},
                 corner, filter_.layout().first_col(panel), operands, out, scratch);
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      if (!Mend(CornerOf(first + row), peaks + row * TilePeaks(), operands, out, scratch))
        return false;
    }
    return true;
  }

  ConvShape shape_;
  std::optional<Loop> widen_x_;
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
  int64_t peak_floats_;
  std::vector<int64_t> row_offsets_;
  const void* packed_ = nullptr;
};

bool Suits(const ConvShape& shape) {
  // With fewer channels, the transforms cost more than the products save. The direct method is
  // twice as fast on a bfloat16 image.
  const int64_t least_channels = shape.x.dtype == GT_F32 ? 32 : 64;
  const auto plain = [](const ConvAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.input_dilation == 1;
  };
  const Access& filter = shape.filter;
  return shape.axes.size() == 2 && std::ranges::all_of(shape.axes, plain) && shape.groups == 1 &&
         std::min(shape.channels, shape.out_channels) >= least_channels &&
         shape.x.view.strides.back() == 1 && filter.packable && filter.view.IsContiguous() &&
         filter.view.element_count() == filter.operand_elements;
}

bool HasHandMadeFilter(const Region& region, const ConvShape& shape, const Device& device) {
  if (shape.filter.dtype != GT_F32)
    return IsHandMade(WidenedConstant(region, shape.filter, device), shape.out_channels);
  const sdk::Buffer filter = region.outer().operand(shape.filter.operand).node().GetBuffer("data");
  return IsHandMade({static_cast<const float*>(filter.data()), filter.size() / sizeof(float)},
                    shape.out_channels);
}

}  // namespace

std::unique_ptr<Step> PlanWinogradConv(const Region& region, const Device& device) {
  std::optional<ConvShape> shape = ConvShape::Of(region);
  if (!device.allows_winograd || !shape || !Suits(*shape) || region.operand_count() > kMaxOperands)
    return nullptr;
  // The filter grows 1.8 or 4 times, so each thread needs enough tiles to pay for reading it.
  const int64_t least_tiles = std::max(32, 12 * device.threads);
  const int64_t pixels = shape->batch * shape->axes[0].out * shape->axes[1].out;
  const auto pays = [&](int64_t size) {
    const int64_t tiles = TileCount(*shape, size);
    return tiles >= least_tiles && 2 * tiles * size * size <= 3 * pixels;
  };
  // Small tiles save no more than multiplying in bfloat16 does.
  const int64_t size = shape->x.dtype != GT_F32 || pays(4) ? 4 : 2;
  if (!pays(size) || AmplifiesNoise(region) || HasHandMadeFilter(region, *shape, device))
    return nullptr;
  std::optional<Loop> widen_x;
  if (Access& x = shape->x; x.dtype != GT_F32) {
    const StridedView packed = StridedView::Packed(x.view.sizes);
    widen_x = Loop::Plan({{x}, {{"convert", {{Term::kLeaf, 0}}, x.dtype, GT_F32}}}, packed, device);
    if (!widen_x) return nullptr;
    x = {x.operand, GT_F32, packed, packed.element_count()};
  }
  std::optional<Epilogue> epilogue =
      Epilogue::PlanNarrowing(region, shape->out_channels, true, device);
  if (epilogue && epilogue->addend_stride() != shape->out_channels)
    epilogue = Epilogue::PlanNarrowing(region, shape->out_channels, false, device);
  ConvShape changing = *shape;
  changing.filter.packable = false;
  changing.filter.dtype = GT_F32;
  std::unique_ptr<Step> direct = PlanDirectConv(changing, region, device);
  if (!epilogue || direct == nullptr) return nullptr;
  return std::make_unique<WinogradStep>(*shape, std::move(widen_x), size, *std::move(epilogue),
                                        std::move(direct), region.operand_count(), device);
}

}  // namespace geartrain::cpu
