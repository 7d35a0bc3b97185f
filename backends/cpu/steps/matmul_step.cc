// Matrix products.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/fused/loop.h"
#include "backends/cpu/steps/gemm.h"
#include "backends/cpu/steps/sharing_step.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cpu {
namespace {

class MatmulStep : public SharingStep {
 public:
  // `gather_a` first copies A, where neither its rows nor its columns are consecutive in memory.
  MatmulStep(Access a, std::optional<Loop> gather_a, Gemm gemm, const Device& device)
      : SharingStep(device),
        a_(std::move(a)),
        gather_a_(std::move(gather_a)),
        copy_bytes_(gather_a_ ? RoundUp(a_.view.element_count() *
                                            static_cast<int64_t>(gt_dtype_size(a_.dtype)),
                                        64)
                              : 0),
        gemm_(std::move(gemm)) {}

  absl::Status Prepare(sdk::Context context) override {
    GT_RETURN_IF_ERROR(gemm_.Prepare(context));
    if (!gemm_.has_plain_rows()) return absl::OkStatus();
    const Panels& b = gemm_.b();
    Offer({.weights = b.prepacked(),
           .weight_bytes = b.layout().size() * b.element_bytes(),
           .form = {static_cast<int64_t>(b.storage())},
           .rows = gemm_.rows(),
           .row_bytes = gemm_.lined_up_row_bytes(),
           .offset_bytes = static_cast<int64_t>(gt_dtype_size(a_.dtype)),
           .scratch_bytes = gemm_.shared_scratch_bytes(),
           .layout = &b.layout(),
           .epilogue = &gemm_.epilogue()});
    return absl::OkStatus();
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    gemm_.Run(LeftMatrix(operands, workspace), operands, results[0],
              static_cast<std::byte*>(workspace) + copy_bytes_);
    return {};
  }
  const char* kernel() const override {
    return gemm_.multiplies_pairs() ? "bfloat16_matmul" : "matmul";
  }
  size_t workspace_bytes() const override { return copy_bytes_ + gemm_.workspace_bytes(); }
  double flops() const override { return gemm_.flops(); }
  // A gradient that is summed over several products so needs one buffer.
  uint64_t in_place_operands() const override {
    const Access* sums = gemm_.starting_sums();
    const bool is_free = sums != nullptr && sums->operand < 64 && sums->operand != a_.operand &&
                         sums->operand != gemm_.b().operand();
    return is_free ? uint64_t{1} << sums->operand : 0;
  }

 private:
  const void* LeftMatrix(const void* const* operands, void* workspace) const {
    if (!gather_a_) return TileAt(a_, operands[a_.operand], a_.view.offset).data;
    gather_a_->Run(operands, workspace, nullptr);
    return workspace;
  }

  void LineUp(const void* const* operands, void* workspace, std::byte* rows) const override {
    gemm_.LineUp(LeftMatrix(operands, workspace), rows);
  }
  void Multiply(const SharedBlock& block) const override { gemm_.Multiply(block); }

  Access a_;
  std::optional<Loop> gather_a_;
  int64_t copy_bytes_;
  Gemm gemm_;
};

StridedView SwapLastAxes(StridedView view) {
  std::swap(view.sizes.back(), view.sizes[view.rank() - 2]);
  std::swap(view.strides.back(), view.strides[view.rank() - 2]);
  return view;
}

StridedView BroadcastBatch(const StridedView& view, sdk::Ints result_sizes) {
  std::copy(view.sizes.end() - 2, view.sizes.end(), result_sizes.end() - 2);
  return view.BroadcastTo(result_sizes);
}

}  // namespace

std::pair<StridedView, StridedView> BatchedFactors(sdk::Node matmul, const StridedView& a,
                                                   const StridedView& b) {
  const sdk::Ints sizes = matmul.result().sizes();
  return {BroadcastBatch(matmul.GetFlag("transpose_a") ? SwapLastAxes(a) : a, sizes),
          BroadcastBatch(matmul.GetFlag("transpose_b") ? SwapLastAxes(b) : b, sizes)};
}

std::unique_ptr<SharingStep> PlanWholeProduct(const Access& a, const Access& b,
                                              const Device& device) {
  if (a.dtype != GT_F32 || !CanMultiply(a, b, device)) return nullptr;
  Gemm gemm({a.view.Axes(0, 1), {}, a.view.sizes[1], {{}}, b.view.sizes[1]}, Panels(b, {0}, device),
            Epilogue(), device);
  return std::make_unique<MatmulStep>(a, std::nullopt, std::move(gemm), device);
}

std::unique_ptr<Step> PlanMatmul(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const std::optional<Access> left = region.Operand(node, 0);
  const std::optional<Access> right = region.Operand(node, 1);
  if (!left || !right || !CanMultiply(*left, *right, device) || node.result().dtype() != GT_F32)
    return nullptr;
  const sdk::Ints sizes = node.result().sizes();
  const int64_t rank = std::ssize(sizes);
  std::optional<Epilogue> epilogue = Epilogue::PlanNarrowing(region, sizes.back(), true, device);
  if (!epilogue) return nullptr;

  Access a = *left;
  Access b = *right;
  if (node.GetFlag("transpose_a")) a.view = SwapLastAxes(a.view);
  std::optional<Loop> gather_a;
  const int64_t step = a.view.sizes.back() > 1 ? a.view.strides.back() : 1;
  // Only float32 can be read with a step.
  const bool is_transposed =
      a.dtype == GT_F32 && step > 1 && a.view.strides[a.view.rank() - 2] == 1;
  if (step != 1 && !is_transposed) {
    gather_a = Loop::Plan(Expression::CopyOf(a), StridedView::Packed(a.view.sizes), device);
    if (!gather_a) return nullptr;
    a.view = StridedView::Packed(a.view.sizes);
  }
  const StridedView a_view = BroadcastBatch(a.view, sizes);
  const StridedView b_view = BatchedFactors(node, left->view, b.view).second;

  // Batch axes that share one B are more rows of one product.
  int64_t batch_axes = rank - 2;
  while (batch_axes > 0 && b_view.strides[batch_axes - 1] == 0) --batch_axes;
  GemmGeometry geometry{
      a_view.Axes(batch_axes, rank - 1), {}, a_view.sizes.back(), {}, sizes.back(),
      is_transposed ? step : 1};
  geometry.accumulates = is_transposed || (gather_a && node.GetFlag("transpose_a"));
  // The weight of a cell that is called in a loop, or many times over.
  constexpr size_t kFewestRecurrences = 8;
  geometry.b_recurs =
      b.packable && (region.outer().is_in_body() ||
                     region.outer().operand(b.operand).use_count() >= kFewestRecurrences);
  const std::vector<int64_t> a_offsets = a_view.Axes(0, batch_axes).Positions();
  const std::vector<int64_t> b_offsets = b_view.Axes(0, batch_axes).Positions();
  std::vector<int64_t> matrices = b_offsets;
  std::ranges::sort(matrices);
  matrices.erase(std::unique(matrices.begin(), matrices.end()), matrices.end());
  const int64_t rows = geometry.rows.element_count();
  for (int64_t i = 0; i < std::ssize(a_offsets); ++i) {
    const int64_t matrix = std::ranges::lower_bound(matrices, b_offsets[i]) - matrices.begin();
    geometry.products.push_back({a_offsets[i], matrix, i * rows, 0});
  }
  b.view = b_view.Axes(rank - 2, rank);
  b.view.offset = b_view.offset;
  Panels panels(b, std::move(matrices), device, PairedRun(a, geometry.run_length));
  Gemm gemm(std::move(geometry), std::move(panels), *std::move(epilogue), device);
  return std::make_unique<MatmulStep>(std::move(a), std::move(gather_a), std::move(gemm), device);
}

}  // namespace geartrain::cpu
