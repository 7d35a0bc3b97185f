// Winograd's convolution, which takes up to 4 times fewer multiplications.
//
// Its rounding error is relative to the largest pixel of a tile, and a NaN spreads over all of it.
// So a pixel that sees only zeros is written again without it, and a call in which any other is far
// below its neighbours, or not finite, starts again with the direct method.
//
// It computes in float32 whatever the types of its operands and result.
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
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

class WinogradStep : public Step {
 public:
  // With `widen_x`, the shape describes what that writes.
  WinogradStep(const ConvShape& shape, std::optional<Loop> widen_x, const WinogradTiling& tiling,
               Epilogue epilogue, std::unique_ptr<Step> direct, size_t operand_count,
               const Device& device)
      : shape_(shape),
        widen_x_(std::move(widen_x)),
        tiling_(tiling),
        tiles_(shape.batch * tiling.tiles_per_image()),
        points_(tiling.points()),
        threads_(device.ThreadsForFlops(shape.flops() / 4)),
        filter_(tiling, shape, device),
        epilogue_(std::move(epilogue)),
        direct_(std::move(direct)),
        operand_count_(operand_count),
        gemm_(device.gemm),
        transforms_(WinogradKernelsFor(device.isa, tiling.tile)),
        zeros_(std::max(shape.channels, shape.out_channels)),
        product_width_(std::min(gemm_.panel_width, RoundUp(shape.out_channels, gemm_.lanes))) {
    const sdk::Ints& strides = shape.x.view.strides;
    std::copy(strides.begin() + 1, strides.end() - 1, x_strides_.end() - shape.axes.size());
    out_strides_ = {tiling.axes[1].out * tiling.axes[2].out, tiling.axes[2].out, 1};
    for (int axis = 0; axis < 3; ++axis) axis_tiles_[axis] = tiling.axes[axis].tiles();
    // A block's points stay in L2, unless it would be too short to pay for fetching the filter.
    // With a filter that stays there too, a short block is as good and is nearer L1.
    const int64_t depth = filter_.layout().depth();
    const int64_t tile_bytes = points_ * AlignedBytes(depth + product_width_);
    const bool filter_stays = static_cast<int64_t>(filter_.packed_bytes()) <= device.l2_bytes / 3;
    const int64_t wanted = std::max(device.l2_bytes / (filter_stays ? 8 : 2) / tile_bytes,
                                    (filter_stays ? 2 : 5) * gemm_.tile_rows);
    // Interleaved tiles stay in one block, whose pixels then lie together.
    unit_ = tiling.axes[2].interleaved();
    blocks_ = std::min(tiles_ / unit_, RoundUp(CeilDiv(tiles_, wanted), threads_));
    const int64_t tallest = CeilDiv(tiles_ / unit_, blocks_) * unit_;
    // Odd numbers of cache lines keep the points in different cache sets.
    input_stride_ = OddLines(tallest * depth);
    product_stride_ = OddLines(tallest * product_width_);
    peak_floats_ = tallest * TilePeaks();
    row_offsets_ = StridedView{{tallest}, {depth}}.Positions();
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
    const Output out = {static_cast<float*>(epilogue_.sums_lie_apart() ? rest : results[0]),
                        results[0]};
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
    return 2.0 * static_cast<double>(tiles_ * points_) *
           static_cast<double>(filter_.layout().depth() * shape_.out_channels);
  }

 private:
  using Place = std::array<int64_t, 3>;

  struct Corner {
    int64_t image;
    Place pixel;
  };

  // The same place, unless the result is narrow.
  struct Output {
    float* sums;
    void* result;
  };

  int64_t InputBytes() const { return widen_x_ ? AlignedBytes(shape_.x.view.element_count()) : 0; }
  int64_t ImagePixels() const { return tiling_.axes[0].out * out_strides_[0]; }
  int64_t SumsBytes() const {
    return epilogue_.sums_lie_apart()
               ? AlignedBytes(shape_.batch * ImagePixels() * shape_.out_channels)
               : 0;
  }
  int64_t FilterBytes() const { return AlignedBytes(shape_.filter.operand_elements); }
  int64_t TilePeaks() const { return tiling_.pixels() * gemm_.lanes; }
  // Of a block's inputs, products and peaks.
  int64_t PointBytes() const {
    return AlignedBytes(points_ * (input_stride_ + product_stride_) + peak_floats_);
  }
  int64_t CornerBytes() const { return RoundUp(std::ssize(row_offsets_) * sizeof(Corner), 64); }
  int64_t ScratchBytes() const { return PointBytes() + CornerBytes() + epilogue_.scratch_bytes(); }

  Corner CornerOf(int64_t tile) const {
    Corner corner = {};
    for (int i = 2; i >= 0; tile /= axis_tiles_[i--]) {
      const int64_t along = tile % axis_tiles_[i];
      const int64_t among = along % tiling_.axes[i].interleaved();
      corner.pixel[i] = (along - among) * tiling_.axes[i].pixels + among;
    }
    corner.image = tile;
    return corner;
  }

  void ListCorners(int64_t first, int64_t count, Corner* corners) const {
    for (int64_t i = 0, along = first % axis_tiles_[2]; i < count; ++i) {
      if (i >= unit_ && along >= unit_) {
        corners[i] = corners[i - unit_];
        corners[i].pixel[2] += unit_ * tiling_.axes[2].pixels;
      } else {
        corners[i] = CornerOf(first + i);
      }
      if (++along == axis_tiles_[2]) along = 0;
    }
  }

  // How many of a tile's pixels lie in the result. That may be none, where they are interleaved.
  int64_t PixelsAlong(int axis, const Corner& corner) const {
    const TiledAxis& along = tiling_.axes[axis];
    const int64_t room = along.out - corner.pixel[axis];
    if (room > (along.pixels - 1) * along.dilation) return along.pixels;
    return room > 0 ? CeilDiv(room, along.dilation) : 0;
  }
  int64_t RowsOf(const Corner& corner) const {
    return tiling_.down == tiling_.across ? 1 : PixelsAlong(tiling_.down, corner);
  }
  int64_t NumberOf(const Corner& corner) const {
    return corner.image * ImagePixels() + corner.pixel[0] * out_strides_[0] +
           corner.pixel[1] * out_strides_[1] + corner.pixel[2];
  }
  Corner Moved(Corner corner, int64_t rows, int64_t cols) const {
    corner.pixel[tiling_.down] += rows * tiling_.axes[tiling_.down].dilation;
    corner.pixel[tiling_.across] += cols * tiling_.axes[tiling_.across].dilation;
    return corner;
  }

  // Where the input lies that a pixel's tap reads along one axis. Empty in the padding.
  std::optional<int64_t> InputOffset(int axis, int64_t pixel, int64_t tap) const {
    const TiledAxis& along = tiling_.axes[axis];
    const int64_t at = pixel * along.stride + tap * along.dilation - along.low;
    return at >= 0 && at < along.in ? std::optional(at * x_strides_[axis]) : std::nullopt;
  }

  bool SeesOnlyZeros(const float* x, const Corner& corner) const {
    for (int64_t number = 0; number < tiling_.taps(); ++number) {
      std::optional<int64_t> offset = corner.image * shape_.x.view.strides[0];
      for (int64_t axis = 0, digits = number; axis < 3; digits /= tiling_.axes[axis++].taps) {
        const std::optional<int64_t> along = InputOffset(static_cast<int>(axis), corner.pixel[axis],
                                                         digits % tiling_.axes[axis].taps);
        offset = offset && along ? std::optional(*offset + *along) : std::nullopt;
      }
      if (offset && !std::equal(zeros_.data(), zeros_.data() + shape_.channels, x + *offset))
        return false;
    }
    return true;
  }

  // The inputs of one piece of a tile along one axis. Those from `first` up to `last` are read, and
  // the others count as padding, as does what no result needs.
  struct Span {
    int64_t offset;
    int64_t step;
    int64_t first;
    int64_t last;
  };

  Span SpanOf(int axis, const Corner& corner, int64_t first_tap) const {
    const TiledAxis& along = tiling_.axes[axis];
    const int64_t start =
        corner.pixel[axis] * along.stride + first_tap * along.dilation - along.low;
    Span span = {
        start * x_strides_[axis], along.dilation * x_strides_[axis], 0,
        PixelsAlong(axis, corner) + std::min(along.piece_taps, along.taps - first_tap) - 1};
    if (start < 0) span.first = CeilDiv(-start, along.dilation);
    if (start + (span.last - 1) * along.dilation >= along.in)
      span.last = start < along.in ? CeilDiv(along.in - start, along.dilation) : 0;
    return span;
  }

  void ToPoints(const float* x, const Corner& corner, float* points) const {
    const auto& [planes, rows, cols] = tiling_.axes;
    x += corner.image * shape_.x.view.strides[0];
    std::array<Span, 3> spans;
    for (int64_t plane = 0; plane < planes.taps; plane += planes.piece_taps) {
      spans[0] = SpanOf(0, corner, plane);
      for (int64_t row = 0; row < rows.taps; row += rows.piece_taps) {
        spans[1] = SpanOf(1, corner, row);
        for (int64_t col = 0; col < cols.taps; col += cols.piece_taps, points += shape_.channels) {
          spans[2] = SpanOf(2, corner, col);
          PieceToPoints(x, spans, points);
        }
      }
    }
  }

  void PieceToPoints(const float* x, const std::array<Span, 3>& spans, float* points) const {
    const bool is_line = tiling_.down == tiling_.across;
    const Span& across = spans[tiling_.across];
    const Span down = is_line ? Span{0, 0, 0, 1} : spans[tiling_.down];
    const int64_t side = tiling_.axes[tiling_.across].points();
    const int64_t corner = spans[0].offset + spans[1].offset + spans[2].offset;
    const bool any = std::ranges::all_of(spans, [](const Span& s) { return s.first < s.last; });
    std::array<const float*, 36> pixels;
    std::fill_n(pixels.begin(), points_, zeros_.data());
    for (int64_t row = down.first; any && row < down.last; ++row) {
      for (int64_t col = across.first; col < across.last; ++col)
        pixels[row * side + col] = x + (corner + row * down.step + col * across.step);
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
                       .run_length = layout.depth(),
                       .c_stride = product_width_};
    block.upcoming_bytes = layout.depth() * block.cols * int64_t{sizeof(float)};
    for (int64_t point = 0; point < points_; ++point) {
      const bool last = point + 1 == points_ && panel + 1 == layout.panels();
      block.a = inputs + point * input_stride_;
      block.b = packed + filter_.offset(panel, point);
      block.c = products + point * product_stride_;
      block.upcoming = last ? packed : packed + filter_.offset(panel, point + 1);
      gemm_.multiply(block);
    }
  }

  // Completes `output`, which has its points, channels, size and peaks, and writes its sums.
  void ToPixels(WinogradOutput output, const Corner& corner, int64_t channel,
                const void* const* operands, float* sums) const {
    const int64_t pixel = NumberOf(corner);
    const auto stride = [&](int axis) {
      return tiling_.axes[axis].dilation * out_strides_[axis] * shape_.out_channels;
    };
    output.row_stride = stride(tiling_.down);
    output.col_stride = stride(tiling_.across);
    output.bias = epilogue_.Bias(operands, channel);
    output.addend = epilogue_.Addend(operands, pixel, channel);
    output.clamp = epilogue_.clamp();
    output.out = sums + pixel * shape_.out_channels + channel;
    transforms_.to_pixels(output, tiling_.axes[tiling_.across].pixels);
  }

  bool IsEmpty(const Corner& corner) const {
    return RowsOf(corner) == 0 || PixelsAlong(tiling_.across, corner) == 0;
  }

  // Mends the pixels of a tile that see only zeros. False if noise may have drowned another.
  bool Mend(const Corner& corner, float* peaks, const void* const* operands, float* sums) const {
    constexpr float kWidestRange = 128;
    const int64_t side = tiling_.axes[tiling_.across].pixels;
    int32_t faint = transforms_.find_faint(peaks, tiling_.pixels(), 1 / kWidestRange);
    for (; faint > 0; faint &= faint - 1) {
      const int64_t number = std::countr_zero(static_cast<uint32_t>(faint));
      if (number / side >= RowsOf(corner) || number % side >= PixelsAlong(tiling_.across, corner))
        continue;
      const Corner pixel = Moved(corner, number / side, number % side);
      if (!SeesOnlyZeros(shape_.x.Floats(operands), pixel)) return false;
      ToPixels({.channels = shape_.out_channels,
                .points = zeros_.data(),
                .rows = 1,
                .cols = 1,
                .peaks = peaks},
               pixel, 0, operands, sums);
    }
    return faint == 0;
  }

  // Applies the rest of the epilogue to tiles that follow one another along the last axis.
  void Finish(const Corner& corner, int64_t tiles, const void* const* operands, const Output& out,
              std::byte* scratch) const {
    const TiledAxis& last = tiling_.axes[2];
    const int64_t count = std::min(tiles * last.pixels, last.out - corner.pixel[2]);
    const int64_t lines = tiling_.down == 2 ? 1 : PixelsAlong(tiling_.down, corner);
    for (int64_t line = 0; line < lines; ++line) {
      const int64_t pixel = NumberOf(Moved(corner, line, 0));
      epilogue_.Finish(operands, {out.sums + pixel * shape_.out_channels, shape_.out_channels, 1},
                       out.result, pixel, count, 0, shape_.out_channels, scratch);
    }
  }

  // False if the results cannot be trusted.
  bool RunBlock(int64_t block, const void* const* operands, const Output& out,
                std::byte* scratch) const {
    const int64_t first = tiles_ / unit_ * block / blocks_ * unit_;
    const int64_t rows = tiles_ / unit_ * (block + 1) / blocks_ * unit_ - first;
    const int64_t tile_peaks = TilePeaks();
    auto* inputs = reinterpret_cast<float*>(scratch);
    float* products = inputs + points_ * input_stride_;
    float* peaks = products + points_ * product_stride_;
    auto* corners = reinterpret_cast<Corner*>(scratch + PointBytes());
    ListCorners(first, rows, corners);
    for (int64_t row = 0; row < rows; ++row)
      ToPoints(shape_.x.Floats(operands), corners[row], inputs + row_offsets_[row]);
    std::fill_n(peaks, peak_floats_, 0.0f);
    for (int64_t panel = 0; panel < filter_.layout().panels(); ++panel) {
      Multiply(panel, rows, inputs, products);
      const int64_t first_col = filter_.layout().first_col(panel);
      const int64_t cols = filter_.layout().cols(panel);
      for (int64_t row = 0; row < rows; ++row) {
        if (IsEmpty(corners[row])) continue;
        ToPixels({.channels = cols,
                  .points = products + row * product_width_,
                  .point_stride = product_stride_,
                  .rows = RowsOf(corners[row]),
                  .cols = PixelsAlong(tiling_.across, corners[row]),
                  .peaks = peaks + row * tile_peaks},
                 corners[row], first_col, operands, out.sums);
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      if (!Mend(corners[row], peaks + row * tile_peaks, operands, out.sums)) return false;
    }
    for (int64_t row = 0; row < rows && epilogue_.has_rest();) {
      const int64_t count = std::min(rows - row, axis_tiles_[2] - (first + row) % axis_tiles_[2]);
      Finish(corners[row], count, operands, out, scratch + PointBytes() + CornerBytes());
      row += count;
    }
    return true;
  }

  ConvShape shape_;
  std::optional<Loop> widen_x_;
  WinogradTiling tiling_;
  int64_t tiles_;
  int64_t points_;
  int threads_;
  WinogradFilter filter_;
  Epilogue epilogue_;
  std::unique_ptr<Step> direct_;
  size_t operand_count_;
  GemmKernels gemm_;
  WinogradKernels transforms_;
  std::vector<float> zeros_;
  int64_t product_width_;
  Place x_strides_ = {};
  Place out_strides_;  // In pixels.
  Place axis_tiles_;
  int64_t unit_;  // Of tiles in a block.
  int64_t blocks_;
  int64_t input_stride_;
  int64_t product_stride_;
  int64_t peak_floats_;
  std::vector<int64_t> row_offsets_;
  const void* packed_ = nullptr;
};

bool HasPlainOperands(const ConvShape& shape) {
  const Access& filter = shape.filter;
  return shape.x.view.strides.back() == 1 && filter.packable && filter.view.IsContiguous() &&
         filter.view.element_count() == filter.operand_elements;
}

bool HasHandMadeFilter(const Region& region, const ConvShape& shape, const Device& device) {
  if (shape.filter.dtype != GT_F32)
    return IsHandMade(WidenedConstant(region, shape.filter, device), shape.out_channels,
                      shape.taps());
  const sdk::Buffer filter = region.outer().operand(shape.filter.operand).node().GetBuffer("data");
  return IsHandMade({static_cast<const float*>(filter.data()), filter.size() / sizeof(float)},
                    shape.out_channels, shape.taps());
}

}  // namespace

std::unique_ptr<Step> PlanWinogradConv(const Region& region, const Device& device) {
  std::optional<ConvShape> shape = ConvShape::Of(region);
  if (!device.allows_winograd || !shape || !HasPlainOperands(*shape) ||
      region.operand_count() > kMaxOperands)
    return nullptr;
  const std::optional<WinogradTiling> tiling = WinogradTiling::Choose(*shape, device);
  if (!tiling || AmplifiesNoise(region) || HasHandMadeFilter(region, *shape, device))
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
  return std::make_unique<WinogradStep>(*shape, std::move(widen_x), *tiling, *std::move(epilogue),
                                        std::move(direct), region.operand_count(), device);
}

}  // namespace geartrain::cpu
