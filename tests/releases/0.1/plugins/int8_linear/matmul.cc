// The op that the pass emits: float32 rows times an int8 weight with a scale for each output. Its
// kernel is a plain loop on one thread, so it saves memory rather than time.
#include <array>
#include <cstdint>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "geartrain/sdk/plugin.h"

namespace {

namespace sdk = geartrain::sdk;

// Separate sums let the compiler use vectors.
float Dot(const float* x, const int8_t* levels, int64_t width) {
  constexpr int64_t kLanes = 16;
  std::array<float, kLanes> sums = {};
  int64_t i = 0;
  for (; i + kLanes <= width; i += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane)
      sums[lane] += x[i + lane] * static_cast<float>(levels[i + lane]);
  }
  for (; i < width; ++i) sums[0] += x[i] * static_cast<float>(levels[i]);
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

class MatmulStep : public sdk::Step {
 public:
  explicit MatmulStep(sdk::Node node)
      : outputs_(node.operand(1).sizes()[0]),
        width_(node.operand(1).sizes()[1]),
        rows_(node.result().element_count() / outputs_) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* /*workspace*/) const override {
    const auto* x = static_cast<const float*>(operands[0]);
    const auto* levels = static_cast<const int8_t*>(operands[1]);
    const auto* scales = static_cast<const float*>(operands[2]);
    auto* y = static_cast<float*>(results[0]);
    for (int64_t output = 0; output < outputs_; ++output) {
      for (int64_t row = 0; row < rows_; ++row) {
        y[row * outputs_ + output] =
            scales[output] * Dot(x + row * width_, levels + output * width_, width_);
      }
    }
    return {};
  }
  const char* kernel() const override { return "int8_matmul"; }
  double flops() const override { return 2 * static_cast<double>(rows_ * outputs_ * width_); }

 private:
  int64_t outputs_;
  int64_t width_;
  int64_t rows_;
};

class Int8Matmul : public sdk::Operator {
 public:
  static constexpr char kName[] = "int8_linear.matmul";

  Definition Define() const override { return {3, 3, {}}; }

  sdk::Status Infer(sdk::Node node, std::vector<sdk::Type>* results) const override {
    const sdk::Value x = node.operand(0);
    const sdk::Value levels = node.operand(1);
    const sdk::Value scales = node.operand(2);
    if (x.dtype() != GT_F32 || x.rank() == 0 || levels.dtype() != GT_I8 ||
        scales.dtype() != GT_F32 || scales.rank() != 1 ||
        levels.shape() != sdk::Shape{scales.dim(0), x.dim(-1)}) {
      return {GT_INVALID_ARGUMENT, "it takes float32[..., k], int8[n, k] and float32[n]"};
    }
    sdk::Shape shape = x.shape();
    shape.back() = levels.dim(0);
    results->push_back({GT_F32, shape});
    return {};
  }

  std::string IndexMap(sdk::Node node) const override {
    const std::string rows("ABCDEFGHIJKLMNOP", node.operand(0).rank() - 1);
    return rows + "k,nk,n->" + rows + "n";
  }

  sdk::Status Prepare(sdk::Node node, sdk::Context /*context*/,
                      std::unique_ptr<sdk::Step>* step) const override {
    *step = std::make_unique<MatmulStep>(node);
    return {};
  }
};

GEARTRAIN_REGISTER_OPERATOR(Int8Matmul);

}  // namespace
