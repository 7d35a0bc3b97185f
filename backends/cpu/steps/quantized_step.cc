// Products with quantized weights, which are read where they lie: a tied table is stored once, and
// loading packs nothing. A few rows unpack them in registers, and more rows a panel at a time.
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/gemm.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

struct QuantizedWeight {
  QuantizedMatrix At(const void* const* operands) const {
    QuantizedMatrix matrix = format;
    matrix.codes = static_cast<const uint8_t*>(operands[codes]);
    matrix.scales = operands[scales];
    return matrix;
  }

  QuantizedMatrix format;
  size_t codes, scales;  // Their places among the operands.
  int64_t cols;
};

class FewRowsStep : public Step {
 public:
  FewRowsStep(Access a, const QuantizedWeight& weight, Epilogue epilogue, const Device& device)
      : a_(std::move(a)),
        weight_(weight),
        epilogue_(std::move(epilogue)),
        kernels_(device.quantized),
        rows_(a_.view.element_count() / weight.format.depth),
        // Unpacking costs as much as several rows.
        threads_(device.ThreadsForFlops(flops() * (1 + 4.0 / static_cast<double>(rows_)))) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    // Later rows find a task's weights in L1.
    constexpr int64_t kTaskCols = 16;
    auto* arranged = static_cast<float*>(workspace);
    auto* out = static_cast<float*>(results[0]);
    const QuantizedMatrix b = weight_.At(operands);
    kernels_.arrange(a_.Floats(operands), a_.view.element_count(), b.bits, arranged);
    std::byte* scratch = static_cast<std::byte*>(workspace) + AlignedBytes(a_.view.element_count());
    ParallelRanges(threads_, CeilDiv(weight_.cols, kTaskCols),
                   [&](int64_t first, int64_t last, int thread) {
                     const int64_t begin = first * kTaskCols;
                     const int64_t end = std::min(last * kTaskCols, weight_.cols);
                     for (int64_t col = begin; col < end; col += kTaskCols)
                       kernels_.multiply(arranged, rows_, b, col, std::min(kTaskCols, end - col),
                                         out + col, weight_.cols);
                     for (int64_t row = 0; row < rows_; ++row)
                       AddAndClamp(operands, row, begin, end, out);
                     epilogue_.Finish(operands, out, 0, rows_, begin, end - begin,
                                      scratch + thread * epilogue_.scratch_bytes());
                   });
    return {};
  }
  const char* kernel() const override { return "quantized_vector_product"; }
  size_t workspace_bytes() const override {
    return AlignedBytes(a_.view.element_count()) + threads_ * epilogue_.scratch_bytes();
  }
  double flops() const final {
    return 2.0 * static_cast<double>(a_.view.element_count()) * static_cast<double>(weight_.cols);
  }

 private:
  void AddAndClamp(const void* const* operands, int64_t row, int64_t begin, int64_t end,
                   float* out) const {
    float* sums = out + row * weight_.cols;
    for (const float* terms : {epilogue_.Bias(operands, 0), epilogue_.Addend(operands, row, 0)}) {
      for (int64_t col = begin; terms != nullptr && col < end; ++col) sums[col] += terms[col];
    }
    const Clamp& clamp = epilogue_.clamp();
    for (int64_t col = begin; clamp.enabled && col < end; ++col)
      sums[col] = std::min(std::max(sums[col], clamp.low), clamp.high);
  }

  Access a_;
  QuantizedWeight weight_;
  Epilogue epilogue_;
  QuantizedKernels kernels_;
  int64_t rows_;
  int threads_;
};

class ManyRowsStep : public Step {
 public:
  ManyRowsStep(Access a, Gemm gemm) : a_(std::move(a)), gemm_(std::move(gemm)) {}

  absl::Status Prepare(sdk::Context context) override { return gemm_.Prepare(context); }
  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    gemm_.Run(a_.Floats(operands), operands, static_cast<float*>(results[0]),
              static_cast<std::byte*>(workspace));
    return {};
  }
  const char* kernel() const override { return "quantized_matmul"; }
  size_t workspace_bytes() const override { return gemm_.workspace_bytes(); }
  double flops() const override { return gemm_.flops(); }

 private:
  Access a_;
  Gemm gemm_;
};

Panels::Filler PanelsOf(const QuantizedWeight& weight, const Device& device) {
  return [weight, gemm = device.gemm, unpack = device.quantized.unpack](
             const void* const* operands, int64_t first_col, int64_t cols, int64_t first_row,
             int64_t depth, float* packed) {
    constexpr int64_t kChunk = QuantizedMatrix::kChunk;
    std::array<float, 4096> columns;
    const int64_t length = std::ssize(columns) / gemm.panel_width / kChunk * kChunk;
    const QuantizedMatrix b = weight.At(operands);
    const int64_t end = first_row + depth;
    for (int64_t start = first_row / kChunk * kChunk; start < end; start += length) {
      const int64_t count = std::min(length, RoundUp(end - start, kChunk));
      for (int64_t col = 0; col < cols; ++col)
        unpack(b, first_col + col, start, count, &columns[col * length]);
      const int64_t row = std::max(start, first_row);
      gemm.pack_panel({&columns[row - start], 1, length}, std::min(start + length, end) - row, cols,
                      packed + (row - first_row) * RoundUp(cols, gemm.lanes));
    }
  };
}

}  // namespace

std::unique_ptr<Step> PlanQuantizedMatmul(const Region& region, const Device& device) {
  constexpr int64_t kMostFewRows = 12;
  const sdk::Node node = region.anchor();
  const std::optional<std::vector<Access>> operands = region.AnchorOperands();
  if (!operands || node.operand(0).dtype() != GT_F32) return nullptr;
  const Access& a = (*operands)[0];
  const Access& codes = (*operands)[1];
  const Access& scales = (*operands)[2];
  const int64_t depth = a.view.sizes.back();
  const QuantizedWeight weight = {
      {.scale_storage = scales.dtype == GT_F32 ? Storage::kFloat : Storage::kBrainFloat,
       .bits = node.GetInt("bits"),
       .depth = depth,
       .group_size = depth / scales.view.sizes[1]},
      codes.operand,
      scales.operand,
      codes.view.sizes[0]};
  const auto is_whole = [](const Access& x) { return x.view.IsContiguous() && x.view.offset == 0; };
  std::optional<Epilogue> epilogue = Epilogue::Plan(region, weight.cols, true, device);
  if (!epilogue || !a.view.IsContiguous() || !is_whole(codes) || !is_whole(scales) ||
      (scales.dtype != GT_F32 && scales.dtype != GT_BF16) ||
      weight.format.group_size % QuantizedMatrix::kChunk != 0)
    return nullptr;

  const int64_t rows = a.view.element_count() / depth;
  if (rows <= kMostFewRows)
    return std::make_unique<FewRowsStep>(a, weight, *std::move(epilogue), device);
  GemmGeometry geometry{{{rows}, {depth}}, {}, depth, {{}}, weight.cols};
  Panels panels(depth, weight.cols, PanelsOf(weight, device), device);
  return std::make_unique<ManyRowsStep>(
      a, Gemm(std::move(geometry), std::move(panels), *std::move(epilogue), device));
}

}  // namespace geartrain::cpu
