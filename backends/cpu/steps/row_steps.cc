// Norms and softmax, over the last axis.
#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/expression.h"

namespace geartrain::cpu {
namespace {

class RowwiseStep : public Step {
 public:
  enum Kind : uint8_t { kLayerNorm, kRmsNorm, kSoftmax, kFlushedSoftmax, kLogSoftmax };

  RowwiseStep(Kind kind, float epsilon, std::vector<Access> operands, const Device& device)
      : kind_(kind),
        epsilon_(epsilon),
        operands_(std::move(operands)),
        kernels_(device.rows),
        cols_(operands_[0].view.sizes.back()),
        rows_(operands_[0].view.element_count() / cols_),
        threads_(device.ThreadsForElements(kPasses * rows_ * cols_)) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* /*workspace*/) const override {
    const auto operand = [&](size_t index) { return operands_[index].Floats(operands); };
    ParallelRanges(threads_, rows_, [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t row = first; row < last; ++row) {
        const float* x = operand(0) + row * cols_;
        float* out = static_cast<float*>(results[0]) + row * cols_;
        if (kind_ == kLayerNorm)
          kernels_.layer_norm(x, operand(1), operand(2), epsilon_, cols_, out);
        if (kind_ == kRmsNorm) kernels_.rms_norm(x, operand(1), epsilon_, cols_, out);
        if (kind_ == kSoftmax) kernels_.softmax(x, cols_, out);
        if (kind_ == kFlushedSoftmax) kernels_.flushed_softmax(x, cols_, out);
        if (kind_ == kLogSoftmax) kernels_.log_softmax(x, cols_, out);
      }
    });
    return {};
  }
  const char* kernel() const override {
    constexpr const char* kNames[] = {"layer_norm", "rms_norm", "softmax", "flushed_softmax",
                                      "log_softmax"};
    return kNames[kind_];
  }
  uint64_t in_place_operands() const override {
    const bool whole = operands_[0].operand_elements == rows_ * cols_;
    return whole && operands_.size() == 1 ? 1 : 0;
  }
  double flops() const override { return static_cast<double>(2 * kPasses * rows_ * cols_); }

 private:
  static constexpr int64_t kPasses = 3;

  Kind kind_;
  float epsilon_;
  std::vector<Access> operands_;
  RowKernels kernels_;
  int64_t cols_;
  int64_t rows_;
  int threads_;
};

// The weights of an attention that is written out. A mask such as -100 would leave denormal numbers
// in them, which slow the product down fifty times.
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

}  // namespace

std::unique_ptr<Step> PlanRowwise(const Region& region, const Device& device) {
  std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  const sdk::Node node = region.anchor();
  if (!operands || node.result().dtype() != GT_F32) return nullptr;
  if (node.Is("softmax")) {
    if (node.GetInt("axis") != node.result().rank() - 1) return nullptr;
    const auto kind = node.GetFlag("log")                         ? RowwiseStep::kLogSoftmax
                      : OnlyFeedsMatmuls(region.outer().result()) ? RowwiseStep::kFlushedSoftmax
                                                                  : RowwiseStep::kSoftmax;
    return std::make_unique<RowwiseStep>(kind, 0, *std::move(operands), device);
  }
  const auto kind = node.Is("layer_norm") ? RowwiseStep::kLayerNorm : RowwiseStep::kRmsNorm;
  return std::make_unique<RowwiseStep>(kind, node.GetFloat("epsilon"), *std::move(operands),
                                       device);
}

}  // namespace geartrain::cpu
