// A custom operator: the shape rule, kernel and gradient for this function of a torch.library.
//
//   @torch.library.custom_op("example::axpy", mutates_args=())
//   def axpy(x: torch.Tensor, y: torch.Tensor, alpha: float = 1.0) -> torch.Tensor:
//       return alpha * x + y
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "geartrain/sdk/plugin.h"

namespace {

namespace sdk = geartrain::sdk;

class AxpyStep : public sdk::Step {
 public:
  explicit AxpyStep(sdk::Node node)
      : count_(node.result().element_count()), alpha_(static_cast<float>(node.GetFloat("alpha"))) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* /*workspace*/) const override {
    const auto* x = static_cast<const float*>(operands[0]);
    const auto* y = static_cast<const float*>(operands[1]);
    auto* sum = static_cast<float*>(results[0]);
    for (int64_t i = 0; i < count_; ++i) sum[i] = alpha_ * x[i] + y[i];
    return {};
  }
  const char* kernel() const override { return "axpy"; }
  uint64_t in_place_operands() const override { return 0b11; }

 private:
  int64_t count_;
  float alpha_;
};

class Axpy : public sdk::Operator {
 public:
  static constexpr char kName[] = "example.axpy";

  // The file leaves out an argument that has its default, so this must repeat Python's.
  Definition Define() const override { return {2, 2, {{"alpha", 1.0}}}; }

  sdk::Status Infer(sdk::Node node, std::vector<sdk::Type>* results) const override {
    const sdk::Value x = node.operand(0);
    const sdk::Value y = node.operand(1);
    if (x.dtype() != GT_F32 || y.dtype() != GT_F32 || x.shape() != y.shape()) {
      return {GT_INVALID_ARGUMENT, "it takes two float32 tensors of one shape"};
    }
    results->push_back({GT_F32, x.shape()});
    return {};
  }

  std::string IndexMap(sdk::Node node) const override {
    const std::string axes("abcdefghijklmnop", node.operand(0).rank());
    return axes + "," + axes + "->" + axes;
  }

  sdk::Status Prepare(sdk::Node node, sdk::Context /*context*/,
                      std::unique_ptr<sdk::Step>* step) const override {
    *step = std::make_unique<AxpyStep>(node);
    return {};
  }

  sdk::Status Gradient(sdk::Builder& builder, sdk::Node node,
                       const std::vector<sdk::Value>& of_results,
                       std::vector<sdk::Value>* of_operands) const override {
    const sdk::Value alpha = builder.Scalar(GT_F32, node.GetFloat("alpha"));
    *of_operands = {builder.Op("mul", {of_results[0], alpha}), of_results[0]};
    return {};
  }
};

GEARTRAIN_REGISTER_OPERATOR(Axpy);

}  // namespace
