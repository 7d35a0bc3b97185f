// Softmax with a line in each lane: along any axis but the last, and along a last one that is
// short.
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/lines.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

// Up to here, transposing a row costs less than adding across a vector.
constexpr int64_t kShortRow = 24;

class SoftmaxColumnsStep : public Step {
 public:
  SoftmaxColumnsStep(const Access& x, const Lines& lines, bool log, const Device& device)
      : x_(x),
        lines_(lines),
        log_(log),
        kernels_(device.rows),
        copy_(CopyKernelFor(device.isa, sizeof(float))),
        threads_(device.ThreadsForElements(3 * lines.elements())),
        bundles_(lines, threads_, kMostSoftmaxCols) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* /*workspace*/) const override {
    ParallelRanges(threads_, bundles_.count(), [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t start = lines_.StartOf(bundles_[i].first_line);
        Normalize(const_cast<float*>(x_.Floats(operands)) + start, bundles_[i].lines,
                  static_cast<float*>(results[0]) + start);
      }
    });
    return {};
  }
  const char* kernel() const override { return log_ ? "log_softmax" : "softmax"; }
  double flops() const override { return static_cast<double>(6 * lines_.elements()); }

 private:
  void Normalize(float* x, int64_t count, float* out) const {
    const int64_t length = lines_.length;
    if (lines_.inner > 1)
      return kernels_.softmax_columns({x, lines_.inner, 1}, length, count, log_, out);
    alignas(64) std::array<float, kShortRow * kMostSoftmaxCols> held;
    const Tile columns = {held.data(), RoundUp(count, 16), 1};
    const Tile rows = {x, 1, length};
    copy_(&rows, columns, length, count);
    kernels_.softmax_columns(columns, length, count, log_, held.data());
    const Tile back = {held.data(), 1, columns.row_stride};
    copy_(&back, {out, length, 1}, count, length);
  }

  Access x_;
  Lines lines_;
  bool log_;
  RowKernels kernels_;
  TileKernel copy_;
  int threads_;
  Bundles bundles_;
};

}  // namespace

std::unique_ptr<Step> PlanSoftmaxColumns(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  if (!operands || node.result().dtype() != GT_F32) return nullptr;
  const Lines lines = Lines::Along(node.result().sizes(), node.GetInt("axis"));
  if (lines.inner == 1 && (lines.length > kShortRow || lines.outer < device.gemm.lanes ||
                           OnlyFeedsMatmuls(region.outer().result())))
    return nullptr;
  return std::make_unique<SoftmaxColumnsStep>((*operands)[0], lines, node.GetFlag("log"), device);
}

}  // namespace geartrain::cpu
