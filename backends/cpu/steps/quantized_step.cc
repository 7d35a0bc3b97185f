// Products and convolutions with quantized weights, which round their input and multiply integers.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/fused/epilogue.h"
#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/offset_table.h"
#include "backends/cpu/steps/quantized_weights.h"
#include "backends/cpu/steps/rounded_image.h"
#include "backends/cpu/steps/sharing_step.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cpu {
namespace {

class QuantizedStep : public SharingStep {
 public:
  QuantizedStep(sdk::Node node, RoundedImage image, const CodePanels& codes,
                const ScalePanels& scales, Epilogue epilogue, const Device& device)
      : SharingStep(device),
        image_(std::move(image)),
        codes_(codes),
        scales_(scales),
        epilogue_(std::move(epilogue)),
        kernels_(device.integer),
        is_convolution_(node.Is("quantized_conv")),
        rows_(image_.windows().element_count()),
        flops_(2.0 * static_cast<double>(rows_) *
               static_cast<double>(node.operand(1).element_count() * (codes.bits() == 4 ? 2 : 1))) {
    // An int8 input has to stay exact.
    const bool narrow = node.operand(0).dtype() == GT_I8 ? kernels_.narrow_dot == Dot::kBytes
                                                         : node.GetInt("x_bits") == 8;
    format_ = FormatFor(narrow ? kernels_.narrow_dot.value_or(Dot::kWords) : Dot::kWords);
    // The weights may yet ask for words, and a plan's memory does not depend on their values.
    image_bytes_ = RoundUp(
        image_.pixel_count() * PixelBytes(MayNeedWords() ? FormatFor(Dot::kWords) : format_), 64);
    // With few rows the time goes into reading the weights.
    const auto rows = static_cast<double>(rows_);
    threads_ = device.ThreadsForFlops(flops_ / rows * std::max(rows / 2, 4.0));
    ChooseBlocking(device);
  }

  absl::Status Prepare(sdk::Context context) override {
    GT_RETURN_IF_ERROR(codes_.Prepare(context, codes_.operand()));
    weight_norm_ = codes_.norm();
    if (MayNeedWords() && std::isinf(weight_norm_)) format_ = FormatFor(Dot::kWords);
    const auto in_bytes = [&](StridedView pixels) {
      for (int64_t& stride : pixels.strides) stride *= PixelBytes(format_);
      return pixels;
    };
    row_offsets_ = OffsetTable(in_bytes(image_.windows()));
    run_offsets_ = in_bytes(image_.taps()).Positions();
    GT_RETURN_IF_ERROR(scales_.Prepare(context));
    if (is_convolution_) return absl::OkStatus();
    Offer({.weights = codes_.PanelFrom(0),
           .weight_bytes = codes_.layout().size() * 4,
           .form = {reinterpret_cast<intptr_t>(scales_.PanelFrom(0)),
                    static_cast<int64_t>(format_.dot), format_.group_chunks},
           .rows = rows_,
           .row_bytes = PixelBytes(format_),
           .layout = &codes_.layout(),
           .epilogue = &epilogue_});
    return absl::OkStatus();
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    auto* image = static_cast<std::byte*>(workspace);
    LineUp(operands, workspace, image);
    ParallelFor(threads_, row_blocks_ * panel_groups_, [&](int64_t task, int thread) {
      RunTask(task, image, operands, static_cast<float*>(results[0]),
              image + image_bytes_ + thread * epilogue_.scratch_bytes());
    });
    return {};
  }
  const char* kernel() const override {
    return is_convolution_ ? "quantized_conv" : "quantized_matmul";
  }
  size_t workspace_bytes() const override {
    return image_bytes_ + threads_ * epilogue_.scratch_bytes();
  }
  double flops() const override { return flops_; }

 private:
  void LineUp(const void* const* operands, void* /*workspace*/, std::byte* rows) const override {
    image_.Write(operands, {format_, weight_norm_}, PixelBytes(format_), rows);
  }

  void Multiply(const SharedBlock& shared) const override {
    IntegerBlock block = BlockOf(shared.a, shared.row_offsets, shared.rows);
    block.c = shared.sums;
    block.c_stride = shared.sums_stride;
    for (int64_t panel = shared.first_panel; panel < shared.last_panel; ++panel) {
      MultiplyPanel(panel, block);
      block.c += block.cols;
    }
  }

  IntegerBlock BlockOf(const std::byte* image, const int64_t* row_offsets, int64_t rows) const {
    IntegerBlock block = {.format = format_,
                          .rows = rows,
                          .a = image,
                          .row_offsets = row_offsets,
                          .run_offsets = run_offsets_.data(),
                          .runs = codes_.taps(),
                          .run_groups = codes_.run_chunks() / format_.group_chunks,
                          .scale_storage = scales_.storage(),
                          .streams = codes_.streams()};
    if (scales_.groups() > 1) block.groups_per_scale = block.run_groups / scales_.groups();
    return block;
  }

  // Leaves the panel's width in `block.cols`.
  void MultiplyPanel(int64_t panel, IntegerBlock& block) const {
    const PanelLayout& layout = codes_.layout();
    const int64_t col = layout.first_col(panel);
    const int64_t width = layout.first_col(panel + 1) - col;
    block.cols = std::min(width, layout.cols() - col);
    block.codes = codes_.PanelFrom(col);
    block.scales = scales_.PanelFrom(col);
    block.upcoming = codes_.PanelFrom(panel + 1 == layout.panels() ? 0 : col + width);
    block.upcoming_bytes = width * layout.depth() * 4;
    kernels_.multiply(block);
  }

  bool MayNeedWords() const { return format_.dot == Dot::kHalfChunks && codes_.bits() == 8; }

  // The largest groups that fit those of the weights, since each costs a few instructions.
  IntegerFormat FormatFor(Dot dot) const {
    int64_t chunks = dot == Dot::kHalfChunks ? 1 : kMostGroupChunks;
    while (codes_.run_chunks() / scales_.groups() % chunks != 0) --chunks;
    return {dot, codes_.bits(), chunks};
  }
  int64_t PixelBytes(const IntegerFormat& format) const {
    return codes_.run_chunks() / format.group_chunks * format.group_bytes();
  }

  // A task is a block of rows, which stays in L2, times a group of panels.
  void ChooseBlocking(const Device& device) {
    const PanelLayout& layout = codes_.layout();
    const int64_t tiles = CeilDiv(rows_, kernels_.tile_rows);
    const int64_t tile_bytes = kernels_.tile_rows * codes_.taps() * PixelBytes(format_);
    // Where all of B stays in L2 too, short blocks let the input and the result stream through.
    const bool b_stays = layout.size() * 4 <= device.l2_bytes / 3;
    row_blocks_ =
        CeilDiv(tiles, std::clamp<int64_t>(device.l2_bytes / 3 / tile_bytes, 4, b_stays ? 12 : 32));
    if (threads_ == 1) return;
    // Enough for threads to help each other, and few enough for the epilogue to get wide blocks.
    const int64_t tasks = int64_t{threads_} * (tiles > 2 ? 12 : 4);
    if (row_blocks_ > 1 || layout.panels() < threads_)
      row_blocks_ = std::min(RoundUp(row_blocks_, threads_), tiles);
    panel_groups_ = std::min(layout.panels(), RoundUp(CeilDiv(tasks, row_blocks_),
                                                      row_blocks_ % threads_ == 0 ? 1 : threads_));
  }

  void RunTask(int64_t task, const std::byte* image, const void* const* operands, float* out,
               std::byte* scratch) const {
    const PanelLayout& layout = codes_.layout();
    const int64_t group = task % panel_groups_;
    const int64_t last_panel = layout.panels() * (group + 1) / panel_groups_;
    const int64_t tiles = CeilDiv(rows_, kernels_.tile_rows);
    const auto first_row_of = [&](int64_t row_block) {
      return std::min(rows_, tiles * row_block / row_blocks_ * kernels_.tile_rows);
    };
    const int64_t first_row = first_row_of(task / panel_groups_);

    IntegerBlock block = BlockOf(image, row_offsets_.data() + first_row,
                                 first_row_of(task / panel_groups_ + 1) - first_row);
    block.c_stride = layout.cols();
    block.addend_stride = epilogue_.addend_stride();
    block.clamp = epilogue_.clamp();
    int64_t panel = layout.panels() * group / panel_groups_;
    int64_t col = layout.first_col(panel);
    int64_t finished = col;
    for (; panel < last_panel; ++panel) {
      block.c = out + first_row * block.c_stride + col;
      block.bias = epilogue_.Bias(operands, col);
      block.addend = epilogue_.Addend(operands, first_row, col);
      MultiplyPanel(panel, block);
      col += block.cols;

      // The epilogue is quickest on long rows, while they are in L2.
      constexpr int64_t kFinishedTogether = 1 << 13;
      if (panel + 1 < last_panel && (col - finished) * block.rows < kFinishedTogether) continue;
      epilogue_.Finish(operands, out, first_row, block.rows, finished, col - finished, scratch);
      finished = col;
    }
  }

  RoundedImage image_;
  CodePanels codes_;
  ScalePanels scales_;
  Epilogue epilogue_;
  IntegerKernels kernels_;
  bool is_convolution_;
  int64_t rows_;
  double flops_;
  IntegerFormat format_;
  float weight_norm_ = 0;
  int64_t image_bytes_;
  int threads_;
  int64_t row_blocks_ = 1;
  int64_t panel_groups_ = 1;
  OffsetTable row_offsets_;
  std::vector<int64_t> run_offsets_;
};

std::unique_ptr<SharingStep> Plan(const Region& region, bool has_epilogue, const Device& device) {
  const sdk::Node node = region.anchor();
  const std::optional<Access> x = region.Operand(node, 0);
  const std::optional<CodePanels> codes = CodePanels::Of(region, device);
  if (!x || !codes || node.result().dtype() != GT_F32) return nullptr;
  const std::optional<ScalePanels> scales = ScalePanels::Of(region, codes->layout());
  if (!scales || (scales->groups() > 1 && x->view.sizes.back() / scales->groups() % kChunk != 0))
    return nullptr;

  std::vector<ConvAxis> axes;
  if (node.Is("quantized_conv")) {
    const std::optional<ConvShape> shape = ConvShape::Of(region);
    if (!shape || shape->groups != 1) return nullptr;
    axes = shape->axes;
  }
  std::optional<RoundedImage> image = RoundedImage::Plan(*x, axes, device);
  std::optional<Epilogue> epilogue =
      has_epilogue ? Epilogue::Plan(region, codes->layout().cols(), true, device) : Epilogue();
  if (!image || !epilogue) return nullptr;
  return std::make_unique<QuantizedStep>(node, *std::move(image), *codes, *scales,
                                         *std::move(epilogue), device);
}

}  // namespace

std::unique_ptr<Step> PlanQuantized(const Region& region, const Device& device) {
  return Plan(region, /*has_epilogue=*/true, device);
}

std::unique_ptr<SharingStep> PlanWholeQuantized(const Region& region, const Device& device) {
  return Plan(region, /*has_epilogue=*/false, device);
}

}  // namespace geartrain::cpu
