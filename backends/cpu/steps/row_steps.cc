// Norms and softmax, over the last axis.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/fused/epilogue.h"
#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/expression.h"

namespace geartrain::cpu {
namespace {

class RowwiseStep : public Step {
 public:
  enum Kind : uint8_t { kLayerNorm, kRmsNorm, kSoftmax, kFlushedSoftmax, kLogSoftmax };

  RowwiseStep(Kind kind, float epsilon, std::vector<Access> operands, Epilogue epilogue,
              const Device& device)
      : kind_(kind),
        epsilon_(epsilon),
        operands_(std::move(operands)),
        epilogue_(std::move(epilogue)),
        kernels_(device.rows),
        cols_(operands_[0].view.sizes.back()),
        rows_(operands_[0].view.element_count() / cols_),
        row_places_(operands_[0].view.Axes(0, operands_[0].view.rank() - 1).Collapsed()),
        block_rows_(operands_.size() > 1 && cols_ <= ShortRows::kMostCols ? ShortRows::kMostRows
                                                                          : 1),
        threads_(device.ThreadsForElements(kPasses * rows_ * cols_)) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    ParallelRanges(
        threads_, CeilDiv(rows_, block_rows_), [&](int64_t first, int64_t last, int thread) {
          std::byte* scratch = static_cast<std::byte*>(workspace) + thread * ScratchBytes();
          for (int64_t block = first; block < last; ++block) {
            const int64_t row = block * block_rows_;
            const int64_t rows = std::min(block_rows_, rows_ - row);
            float* out = epilogue_.sums_lie_apart() ? reinterpret_cast<float*>(scratch)
                                                    : static_cast<float*>(results[0]) + row * cols_;
            block_rows_ > 1 ? RunShortRows(operands, row, rows, out) : RunRow(operands, row, out);
            epilogue_.Finish(operands, {out, cols_, 1}, results[0], row, rows, 0, cols_,
                             scratch + BlockBytes());
          }
        });
    return {};
  }
  const char* kernel() const override {
    constexpr const char* kNames[] = {"layer_norm", "rms_norm", "softmax", "flushed_softmax",
                                      "log_softmax"};
    return kNames[kind_];
  }
  size_t workspace_bytes() const override { return threads_ * ScratchBytes(); }
  uint64_t in_place_operands() const override {
    const bool whole =
        operands_[0].operand_elements == rows_ * cols_ && operands_[0].view.IsContiguous();
    return whole && operands_.size() == 1 ? 1 : 0;
  }
  double flops() const override { return static_cast<double>(2 * kPasses * rows_ * cols_); }

 private:
  static constexpr int64_t kPasses = 3;

  void RunRow(const void* const* operands, int64_t row, float* out) const {
    const auto operand = [&](size_t index) { return operands_[index].Floats(operands); };
    const float* x = operand(0) + PlaceOf(row);
    if (kind_ == kLayerNorm) kernels_.layer_norm(x, operand(1), operand(2), epsilon_, cols_, out);
    if (kind_ == kRmsNorm) kernels_.rms_norm(x, operand(1), epsilon_, cols_, out);
    if (kind_ == kSoftmax) kernels_.softmax(x, cols_, out);
    if (kind_ == kFlushedSoftmax) kernels_.flushed_softmax(x, cols_, out);
    if (kind_ == kLogSoftmax) kernels_.log_softmax(x, cols_, out);
  }

  void RunShortRows(const void* const* operands, int64_t first, int64_t rows, float* out) const {
    ShortRows block = {.rows = rows,
                       .cols = cols_,
                       .scale = operands_[1].Floats(operands),
                       .bias = kind_ == kLayerNorm ? operands_[2].Floats(operands) : nullptr,
                       .epsilon = epsilon_,
                       .out = out};
    for (int64_t i = 0; i < rows; ++i)
      block.x[i] = operands_[0].Floats(operands) + PlaceOf(first + i);
    kernels_.normalize_short_rows(block);
  }

  int64_t PlaceOf(int64_t row) const {
    int64_t place = 0;
    for (int64_t axis = row_places_.rank() - 1; axis > 0; row /= row_places_.sizes[axis--])
      place += row % row_places_.sizes[axis] * row_places_.strides[axis];
    return row_places_.rank() > 0 ? place + row * row_places_.strides[0] : 0;
  }
  int64_t BlockBytes() const {
    return epilogue_.sums_lie_apart() ? AlignedBytes(block_rows_ * cols_) : 0;
  }
  int64_t ScratchBytes() const { return BlockBytes() + epilogue_.scratch_bytes(); }

  Kind kind_;
  float epsilon_;
  std::vector<Access> operands_;
  Epilogue epilogue_;
  RowKernels kernels_;
  int64_t cols_;
  int64_t rows_;
  StridedView row_places_;
  int64_t block_rows_;
  int threads_;
};

// A norm takes on what follows it only if that starts by rounding. A row at a time must be worth
// the calls.
std::optional<Epilogue> RoundingOfNorm(const Region& region, const Device& device) {
  constexpr int64_t kFewestCols = 64;
  const sdk::Node norm = region.anchor();
  if (region.result().node() == norm) return Epilogue();
  const int64_t cols = norm.result().sizes().back();
  const auto rounds = [](sdk::Node user) {
    return user.Is("convert") && sdk::IsHalf(user.result().dtype());
  };
  if (norm.Is("softmax") || cols < kFewestCols ||
      !std::ranges::all_of(norm.result().users(), rounds))
    return std::nullopt;
  return Epilogue::PlanNarrowing(region, cols, false, device);
}

}  // namespace

bool OnlyFeedsMatmuls(sdk::Value weights) {
  return std::ranges::all_of(weights.users(), [&](sdk::Node user) {
    if (user.Is("reshape")) return OnlyFeedsMatmuls(user.result());
    const std::optional<Region> region = Region::Of(user);
    if (!region || !region->anchor().Is("matmul")) return false;
    const std::optional<Access> left = region->Operand(region->anchor(), 0);
    const std::optional<Expression> epilogue = Expression::Of(*region);
    const auto reads = [&](const Access& x) { return user.operand(x.operand) == weights; };
    return left && reads(*left) && epilogue && std::ranges::none_of(epilogue->leaves, reads);
  });
}

std::unique_ptr<Step> PlanRowwise(const Region& region, const Device& device) {
  std::optional<std::vector<Access>> operands = region.AnchorOperands();
  const sdk::Node node = region.anchor();
  const auto contiguous = [](const Access& x) { return x.view.IsContiguous(); };
  if (!operands || node.result().dtype() != GT_F32 ||
      !std::all_of(operands->begin() + 1, operands->end(), contiguous))
    return nullptr;
  // The rows may lie apart, as the heads in a slice of a merged product do.
  if (!contiguous(operands->front()) && operands->front().view.strides.back() != 1) return nullptr;
  std::optional<Epilogue> epilogue = RoundingOfNorm(region, device);
  if (!epilogue) return nullptr;
  if (node.Is("softmax")) {
    if (node.GetInt("axis") != node.result().rank() - 1) return nullptr;
    const auto kind = node.GetFlag("log")                         ? RowwiseStep::kLogSoftmax
                      : OnlyFeedsMatmuls(region.outer().result()) ? RowwiseStep::kFlushedSoftmax
                                                                  : RowwiseStep::kSoftmax;
    return std::make_unique<RowwiseStep>(kind, 0, *std::move(operands), *std::move(epilogue),
                                         device);
  }
  const auto kind = node.Is("layer_norm") ? RowwiseStep::kLayerNorm : RowwiseStep::kRmsNorm;
  return std::make_unique<RowwiseStep>(kind, node.GetFloat("epsilon"), *std::move(operands),
                                       *std::move(epilogue), device);
}

}  // namespace geartrain::cpu
