// Interpolation along one axis: each result is a weighted sum of a few of the operand's slices.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/lines.h"
#include "backends/cpu/steps/places.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

class BlendStep : public Step {
 public:
  BlendStep(sdk::Node node, std::vector<Access> operands, const Device& device)
      : operands_(std::move(operands)),
        kernels_(IndexKernelsFor(device.isa)),
        from_(Lines::Along(node.operand(0).sizes(), node.GetInt("axis"))),
        to_(Lines::Along(node.result().sizes(), node.GetInt("axis"))),
        terms_(std::ssize(operands_) / 2),
        threads_(device.ThreadsForElements(terms_ * to_.elements())) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    auto* places = static_cast<int64_t*>(workspace);
    for (int64_t term = 0; term < terms_; ++term) {
      const auto* indices = reinterpret_cast<int64_t*>(StartOf(operands_[1 + 2 * term], operands));
      for (int64_t i = 0; i < to_.length; ++i) {
        if (indices[i] < 0 || indices[i] >= from_.length)
          return OutOfRange(indices[i], from_.length);
        places[term * to_.length + i] = indices[i] * from_.inner;
      }
    }
    ParallelRanges(threads_, to_.outer * to_.length, [&](int64_t first, int64_t last, int) {
      for (int64_t outer = first / to_.length; first < last; ++outer) {
        Blend blend = {.x = operands_[0].Floats(operands) + outer * from_.length * from_.inner,
                       .terms = terms_,
                       .rows = std::min(last, (outer + 1) * to_.length) - first,
                       .cols = to_.inner,
                       .out = static_cast<float*>(results[0]) + first * to_.inner};
        for (int64_t term = 0, row = first - outer * to_.length; term < terms_; ++term) {
          blend.places[term] = places + term * to_.length + row;
          blend.weights[term] = operands_[2 + 2 * term].Floats(operands) + row;
        }
        kernels_.blend(blend);
        first += blend.rows;
      }
    });
    return {};
  }
  const char* kernel() const override { return "blend"; }
  size_t workspace_bytes() const override { return terms_ * to_.length * sizeof(int64_t); }
  double flops() const override { return static_cast<double>(2 * terms_ * to_.elements()); }

 private:
  std::vector<Access> operands_;
  IndexKernels kernels_;
  Lines from_;
  Lines to_;
  int64_t terms_;
  int threads_;
};

}  // namespace

std::unique_ptr<Step> PlanBlend(const Region& region, const Device& device) {
  std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  if (!operands || region.result().dtype() != GT_F32 ||
      std::ssize(*operands) / 2 > Blend::kMostTerms)
    return nullptr;
  return std::make_unique<BlendStep>(region.anchor(), *std::move(operands), device);
}

}  // namespace geartrain::cpu
