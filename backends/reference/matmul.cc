// Batched matrix products.
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "backends/reference/gemm.h"
#include "backends/reference/kernel.h"
#include "backends/reference/loop.h"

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

}  // namespace geartrain::reference
