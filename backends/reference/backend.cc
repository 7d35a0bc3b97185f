// The reference back end: finds the kernel for a node and wraps it as a step.
//
// It computes every op in every dtype with plain loops on one core. So it is what the other back
// ends are tested against, what folds constants, and where the nodes that they decline run. A
// kernel loads elements into *lanes*, which are 64 bits wide (lanes.h), computes on those, and
// rounds or wraps once when it stores them.
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "backends/reference/kernel.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain::reference {
namespace {

using Maker = Kernel (*)(sdk::Node);

Maker FindMaker(std::string_view op) {
  static constexpr std::pair<std::string_view, Maker> kMakers[] = {
      {"iota", Iota},
      {"size", Size},
      {"assert", Assert},
      {"within_room", Assert},
      {"special", Elementwise},
      {"transpose", Transpose},
      {"broadcast", Broadcast},
      {"slice", Slice},
      {"reverse", Reverse},
      {"update_slice", UpdateSlice},
      {"concat", Concat},
      {"pad", Pad},
      {"gather", Gather},
      {"blend", Blend},
      {"scatter", Scatter},
      {"reduce", Reduce},
      {"window_reduce", WindowReduce},
      {"window_scatter", WindowScatter},
      {"arg_reduce", ArgReduce},
      {"scan", Scan},
      {"sort", Sort},
      {"top_k", Sort},
      {"softmax", Softmax},
      {"layer_norm", Norm},
      {"rms_norm", Norm},
      {"matmul", Matmul},
      {"quantized_matmul", QuantizedMatmul},
      {"grouped_matmul", GroupedMatmul},
      {"grouped_quantized_matmul", QuantizedMatmul},
      {"grouped_outer", GroupedOuter},
      {"fft", Fourier},
      {"rfft", Fourier},
      {"irfft", Fourier},
      {"conv", Conv},
      {"quantized_conv", Conv},
      {"filter_gradient", Conv},
      {"attention", Attention},
      {"plain_attention", Attention},
      {"dropout_attention", Attention},
      {"attention_gradient", Attention},
      {"lu", Lu},
      {"swap_rows", SwapRows},
      {"cholesky", Cholesky},
      {"triangular_solve", TriangularSolve},
      {"qr", Qr},
      {"reflect", Reflect},
      {"svd", Svd},
      {"eigh", Eigh},
      {"matrix_exp", MatrixExp},
  };
  for (const auto& [name, maker] : kMakers) {
    if (name == op) return maker;
  }
  return HasElementwiseKernel(op) ? Elementwise : nullptr;
}

class KernelStep : public sdk::Step {
 public:
  KernelStep(std::string_view name, Kernel kernel) : name_(name), kernel_(std::move(kernel)) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    return kernel_.run({operands, results, workspace});
  }
  const char* kernel() const override { return name_.c_str(); }
  size_t workspace_bytes() const override { return kernel_.slots * 8; }
  double flops() const override { return kernel_.flops; }

 private:
  std::string name_;
  Kernel kernel_;
};

class Reference : public sdk::Backend {
 public:
  static constexpr char kName[] = "reference";

  static int32_t DeviceCount() { return 1; }
  static std::string Describe(int32_t /*index*/) {
    return "plain kernels on one CPU core, in double precision";
  }

  sdk::Status Open(int32_t index, int32_t /*threads*/) override {
    if (index == 0) return {};
    return {GT_NOT_FOUND, absl::StrCat("the reference back end has no device ", index)};
  }

  bool Supports(sdk::Node node) const override { return FindMaker(node.op()) != nullptr; }

  sdk::Status Prepare(sdk::Node node, sdk::Context /*context*/,
                      std::unique_ptr<sdk::Step>* step) const override {
    const Maker maker = FindMaker(node.op());
    if (maker == nullptr) {
      return {GT_UNIMPLEMENTED, absl::StrCat("there is no reference kernel for ", node.op())};
    }
    Kernel kernel = maker(node);
    if (kernel.slots >= Kernel::kTooManySlots) {
      return {GT_RESOURCE_EXHAUSTED, absl::StrCat(node.op(), " needs too large a workspace")};
    }
    *step = std::make_unique<KernelStep>(node.op(), std::move(kernel));
    return {};
  }
};

GEARTRAIN_REGISTER_BACKEND(Reference);

}  // namespace
}  // namespace geartrain::reference
