// Batched matrix products.
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <utility>

#include "absl/status/status.h"
#include "backends/reference/gemm.h"
#include "backends/reference/kernel.h"
#include "backends/reference/lanes.h"
#include "backends/reference/loop.h"
#include "geartrain/kit/groups.h"
#include "geartrain/kit/quantized.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::reference {
namespace {

// The groups of a product's rows. One that is not grouped has a single group.
class Groups {
 public:
  explicit Groups(sdk::Node node)
      : operand_(IsGroupedProduct(node) ? node.operand_count() - 1 : 0),
        count_(operand_ != 0 ? node.operand(operand_).element_count() : 1),
        rows_(ProductBefore(node.operand(0).sizes(), node.operand(0).rank() - 1)) {}

  int64_t count() const { return count_; }

  // Calls visit(group, first row, end).
  template <typename Visit>
  absl::Status ForEach(const Call& call, const Visit& visit) const {
    const int64_t* ends =
        operand_ != 0 ? static_cast<const int64_t*>(call.operands[operand_]) : &rows_;
    GT_RETURN_IF_ERROR(CheckGroupEnds({ends, ends + count_}, rows_));
    for (int64_t group = 0; group < count_; ++group)
      visit(group, group > 0 ? ends[group - 1] : 0, ends[group]);
    return absl::OkStatus();
  }

 private:
  size_t operand_;
  int64_t count_;
  int64_t rows_;
};

size_t ResultBytes(sdk::Node node) {
  return node.result().element_count() * gt_dtype_size(node.result().dtype());
}

}  // namespace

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
  const Groups row_groups(node);
  const size_t bytes = ResultBytes(node);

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
    std::memset(call.results[0], 0, bytes);
    return row_groups.ForEach(call, [&](int64_t matrix, int64_t first, int64_t end) {
      for (int64_t column = 0; column < columns && first < end; ++column) {
        const int64_t line = matrix * columns + column;
        Load(scale_dtype, call.operands[2], {line * groups, groups}, scales);
        for (int64_t k = 0; k < depth; ++k) {
          const int64_t bit = (line * depth + k) * bits;
          const int code = codes[bit / 8] >> bit % 8 & (2 * MiddleCode(bits) - 1);
          weights[k] = (code - MiddleCode(bits)) * scales[k / (depth / groups)];
        }
        for (int64_t row = first; row < end; ++row) {
          const double sum = std::inner_product(weights, weights + depth, x + row * depth, 0.0);
          Store(dtype, call.results[0], {row * columns + column, 1}, &sum);
        }
      }
    });
  };
  return kernel;
}

Kernel GroupedMatmul(sdk::Node node) {
  const gt_dtype dtype = node.result().dtype();
  const gt_dtype weight_dtype = node.operand(1).dtype();
  const int64_t k = node.operand(0).dim(1).raw();
  const int64_t n = node.result().dim(1).raw();
  const bool transposed = node.GetFlag("transpose_b");
  Kernel kernel;
  const size_t scratch = ReserveGemmScratch(kernel);
  kernel.run = [=, groups = Groups(node), bytes = ResultBytes(node)](const Call& call) {
    std::memset(call.results[0], 0, bytes);
    return groups.ForEach(call, [&](int64_t group, int64_t first, int64_t end) {
      Gemm({end - first, n, k}, {dtype, call.operands[0], first * k, k, 1},
           {weight_dtype, call.operands[1], group * n * k, transposed ? k : 1, transposed ? 1 : n},
           {dtype, call.results[0], first * n, n, 1}, call, scratch);
    });
  };
  return kernel;
}

Kernel GroupedOuter(sdk::Node node) {
  const gt_dtype dtype = node.result().dtype();
  const int64_t m = node.operand(0).dim(1).raw();
  const int64_t n = node.operand(1).dim(1).raw();
  Kernel kernel;
  const size_t scratch = ReserveGemmScratch(kernel);
  kernel.run = [=, groups = Groups(node)](const Call& call) {
    return groups.ForEach(call, [&](int64_t group, int64_t first, int64_t end) {
      Gemm({m, n, end - first}, {dtype, call.operands[0], first * m, 1, m},
           {dtype, call.operands[1], first * n, 1, n},
           {dtype, call.results[0], group * m * n, n, 1}, call, scratch);
    });
  };
  return kernel;
}

}  // namespace geartrain::reference
