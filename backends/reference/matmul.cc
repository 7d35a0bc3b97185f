// Batched matrix products.
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>

#include "absl/status/status.h"
#include "backends/reference/gemm.h"
#include "backends/reference/kernel.h"
#include "backends/reference/lanes.h"
#include "backends/reference/loop.h"
#include "geartrain/kit/quantized.h"

namespace geartrain::reference {

Kernel Matmul(sdk::Node node) {
  const Ints sizes = node.result().sizes();
  const gt_dtype dtype = node.result().dtype();
  const size_t row = sizes.size() - 2;
  const size_t column = sizes.size() - 1;
  const bool transpose_a = node.GetFlag("transpose_a");
  const GemmSizes product = {sizes[row], sizes[column],
                             node.operand(0).dim(transpose_a ? -2 : -1).raw()};

  // Gemm wants the summed axis last in both operands.
  Ints a = Strides(node.operand(0).sizes(), sizes.size());
  Ints b = Strides(node.operand(1).sizes(), sizes.size());
  if (transpose_a) std::swap(a[row], a[column]);
  if (!node.GetFlag("transpose_b")) std::swap(b[row], b[column]);
  const Ints batch(sizes.begin(), sizes.end() - 2);
  const Loop batches(batch, {a, b, Strides(sizes)});

  Kernel kernel;
  const size_t scratch = ReserveGemmScratch(kernel);
  kernel.flops = static_cast<double>(Product(batch)) * product.flops();
  kernel.run = [=](const Call& call) {
    batches.ForEach([&](const Offsets& at) {
      Gemm(product, {dtype, call.operands[0], at[0], a[row], a[column]},
           {dtype, call.operands[1], at[1], b[row], b[column]},
           {dtype, call.results[0], at[2], product.n, 1}, call, scratch);
    });
    return absl::OkStatus();
  };
  return kernel;
}

// Each row of weights is unpacked in turn.
Kernel QuantizedMatmul(sdk::Node node) {
  const gt_dtype dtype = node.result().dtype();
  const gt_dtype x_dtype = node.operand(0).dtype();
  const gt_dtype scale_dtype = node.operand(2).dtype();
  const int64_t bits = node.GetInt("bits");
  const int64_t columns = node.result().dim(-1).raw();
  const int64_t depth = node.operand(0).dim(-1).raw();
  const int64_t rows = node.operand(0).element_count() / depth;
  const int64_t groups = node.operand(2).dim(1).raw();

  Kernel kernel;
  const size_t x_slot = kernel.Reserve({rows, depth});
  const size_t weight_slot = kernel.Reserve({depth});
  const size_t scale_slot = kernel.Reserve({groups});
  kernel.flops = 2.0 * static_cast<double>(rows * depth) * static_cast<double>(columns);
  kernel.run = [=](const Call& call) {
    auto* x = call.Scratch<double>(x_slot);
    auto* weights = call.Scratch<double>(weight_slot);
    auto* scales = call.Scratch<double>(scale_slot);
    const auto* codes = static_cast<const uint8_t*>(call.operands[1]);
    Load(x_dtype, call.operands[0], {0, rows * depth}, x);
    for (int64_t column = 0; column < columns; ++column) {
      Load(scale_dtype, call.operands[2], {column * groups, groups}, scales);
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t bit = (column * depth + k) * bits;
        const int code = codes[bit / 8] >> bit % 8 & (2 * MiddleCode(bits) - 1);
        weights[k] = (code - MiddleCode(bits)) * scales[k / (depth / groups)];
      }
      for (int64_t row = 0; row < rows; ++row) {
        const double sum = std::inner_product(weights, weights + depth, x + row * depth, 0.0);
        Store(dtype, call.results[0], {row * columns + column, 1}, &sum);
      }
    }
    return absl::OkStatus();
  };
  return kernel;
}

}  // namespace geartrain::reference
