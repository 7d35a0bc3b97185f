// Reductions over whole axes.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/offset_table.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

std::optional<Reduction> ReductionOf(sdk::Node node) {
  const std::string_view kind = node.GetString("kind");
  if (node.result().dtype() != GT_F32 || kind == "product") return std::nullopt;
  return kind == "max" ? Reduction::kMax : kind == "min" ? Reduction::kMin : Reduction::kSum;
}

// Reads consecutive elements along the last axis, whether that axis is reduced or kept.
class ReduceStep : public Step {
 public:
  ReduceStep(sdk::Node node, Reduction kind, const Access& x, const Device& device)
      : kind_(kind), x_(x), kernels_(device.rows) {
    const sdk::Ints axes = node.GetInts("axes");
    for (int64_t axis = 0; axis < x.view.rank(); ++axis) {
      if (x.view.sizes[axis] == 1) continue;
      last_is_reduced_ = std::ranges::binary_search(axes, axis);
      StridedView& part = last_is_reduced_ ? reduced_ : kept_;
      part.sizes.push_back(x.view.sizes[axis]);
      part.strides.push_back(x.view.strides[axis]);
    }
    if (node.GetString("kind") == "mean") divisor_ = reduced_.element_count();
    StridedView& innermost = last_is_reduced_ ? reduced_ : kept_;
    innermost = innermost.Collapsed();
    if (innermost.rank() > 0) {
      run_ = innermost.sizes.back();
      innermost = innermost.Axes(0, innermost.rank() - 1);
    }
    threads_ = device.ThreadsForElements(x.view.element_count());
    constexpr int64_t kBandRows = 16;
    if (!last_is_reduced_ && threads_ > 1 && kept_.element_count() == 1 &&
        reduced_.element_count() >= kBandRows * threads_) {
      for (int band = 0; band < threads_; ++band) band_offsets_.push_back(band * BandFloats());
    }
  }

  absl::Status Prepare(sdk::Context /*context*/) override {
    kept_offsets_ = OffsetTable(kept_);
    reduced_offsets_ = OffsetTable(reduced_);
    return absl::OkStatus();
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const float* x = x_.Floats(operands);
    auto* out = static_cast<float*>(results[0]);
    if (last_is_reduced_) {
      ReduceRuns(x, out);
    } else if (band_offsets_.empty()) {
      ReduceAcrossRuns(x, out);
    } else {
      ReduceBands(x, static_cast<float*>(workspace), out);
    }
    return {};
  }
  const char* kernel() const override { return "reduce"; }
  size_t workspace_bytes() const override {
    return band_offsets_.size() * BandFloats() * sizeof(float);
  }
  double flops() const override { return static_cast<double>(x_.view.element_count()); }

 private:
  int64_t BandFloats() const { return AlignedBytes(run_) / int64_t{sizeof(float)}; }

  double Combine(double a, double b) const {
    if (kind_ == Reduction::kSum) return a + b;
    return std::isnan(b) || (kind_ == Reduction::kMax ? b > a : b < a) ? b : a;
  }

  void ReduceRuns(const float* x, float* out) const {
    ParallelRanges(
        threads_, std::ssize(kept_offsets_), [&](int64_t first, int64_t last, int /*thread*/) {
          for (int64_t i = first; i < last; ++i) {
            const float* start = x + kept_offsets_[i];
            double total = kernels_.reduce(kind_, start, run_);
            for (size_t run = 1; run < reduced_offsets_.size(); ++run) {
              total = Combine(total, kernels_.reduce(kind_, start + reduced_offsets_[run], run_));
            }
            out[i] = static_cast<float>(total / static_cast<double>(divisor_));
          }
        });
  }

  void ReduceAcrossRuns(const float* x, float* out) const {
    // Long runs are cut up, so that a single one still has work for every thread.
    const int64_t outer = std::ssize(kept_offsets_);
    const int64_t piece = RoundUp(CeilDiv(run_, CeilDiv(threads_, outer)), 16);
    const int64_t pieces = CeilDiv(run_, piece);
    ParallelRanges(threads_, outer * pieces, [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t start = i % pieces * piece;
        const int64_t count = std::min(piece, run_ - start);
        float* target = out + i / pieces * run_ + start;
        kernels_.reduce_rows(kind_, x + kept_offsets_[i / pieces] + start, reduced_offsets_.data(),
                             std::ssize(reduced_offsets_), count, target);
        if (divisor_ != 1) kernels_.divide(target, static_cast<float>(divisor_), count, target);
      }
    });
  }

  // The steps around this one give each thread whole rows. Cutting columns here would move the
  // matrix between the cores' caches and back.
  void ReduceBands(const float* x, float* partial, float* out) const {
    const int64_t rows = std::ssize(reduced_offsets_);
    ParallelFor(threads_, threads_, [&](int64_t band, int /*thread*/) {
      const int64_t first = rows * band / threads_;
      kernels_.reduce_rows(kind_, x + kept_offsets_[0], reduced_offsets_.data() + first,
                           rows * (band + 1) / threads_ - first, run_,
                           partial + band_offsets_[band]);
    });
    kernels_.reduce_rows(kind_, partial, band_offsets_.data(), threads_, run_, out);
    if (divisor_ != 1) kernels_.divide(out, static_cast<float>(divisor_), run_, out);
  }

  Reduction kind_;
  Access x_;
  RowKernels kernels_;
  // A product with its inverse would leave a mean of ones short of 1.
  int64_t divisor_ = 1;
  // The axes of x, without the innermost run.
  StridedView kept_;
  StridedView reduced_;
  int64_t run_ = 1;
  bool last_is_reduced_ = false;
  OffsetTable kept_offsets_;
  OffsetTable reduced_offsets_;
  // Of each band's result in the workspace. Empty unless the rows are cut into bands.
  std::vector<int64_t> band_offsets_;
  int threads_;
};

}  // namespace

std::unique_ptr<Step> PlanReduce(const Region& region, const Device& device) {
  const std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  const std::optional<Reduction> kind = ReductionOf(region.anchor());
  if (!operands || !kind) return nullptr;
  return std::make_unique<ReduceStep>(region.anchor(), *kind, (*operands)[0], device);
}

}  // namespace geartrain::cpu
