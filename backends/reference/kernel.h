// What each family of ops provides to the back end.
#ifndef BACKENDS_REFERENCE_KERNEL_H_
#define BACKENDS_REFERENCE_KERNEL_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "absl/status/status.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::reference {

// The memory of one run.
struct Call {
  const void* const* operands;
  void* const* results;
  void* workspace;

  template <typename T>
  T* Scratch(size_t slot) const {
    static_assert(sizeof(T) == 8);
    return static_cast<T*>(workspace) + slot;
  }
};

struct Kernel {
  // A workspace this large is refused.
  static constexpr size_t kTooManySlots = size_t{1} << 56;

  // Sets aside an array of 8-byte elements in the workspace, and gives its place for Scratch.
  size_t Reserve(std::initializer_list<int64_t> shape) {
    double count = 1;  // Cannot overflow, and is exact for any array that fits in memory.
    for (const int64_t size : shape) count *= static_cast<double>(size);
    const size_t first = slots;
    slots += static_cast<size_t>(std::min(count, static_cast<double>(kTooManySlots)));
    return first;
  }

  std::function<absl::Status(const Call&)> run;
  size_t slots = 0;
  double flops = 0;
};

bool HasElementwiseKernel(std::string_view op);
Kernel Elementwise(sdk::Node node);

Kernel Iota(sdk::Node node);
Kernel Size(sdk::Node node);
Kernel Assert(sdk::Node node);
Kernel Transpose(sdk::Node node);
Kernel Broadcast(sdk::Node node);
Kernel Slice(sdk::Node node);
Kernel Reverse(sdk::Node node);
Kernel UpdateSlice(sdk::Node node);
Kernel Concat(sdk::Node node);
Kernel Pad(sdk::Node node);

Kernel Gather(sdk::Node node);
Kernel Blend(sdk::Node node);
Kernel Scatter(sdk::Node node);

Kernel Reduce(sdk::Node node);
Kernel WindowReduce(sdk::Node node);
Kernel WindowScatter(sdk::Node node);

Kernel ArgReduce(sdk::Node node);
Kernel Scan(sdk::Node node);
Kernel Sort(sdk::Node node);
Kernel Softmax(sdk::Node node);
Kernel Norm(sdk::Node node);

Kernel Matmul(sdk::Node node);
Kernel QuantizedMatmul(sdk::Node node);
Kernel GroupedMatmul(sdk::Node node);
Kernel GroupedOuter(sdk::Node node);
Kernel Fourier(sdk::Node node);
Kernel Conv(sdk::Node node);
Kernel Attention(sdk::Node node);

Kernel Lu(sdk::Node node);
Kernel SwapRows(sdk::Node node);
Kernel Cholesky(sdk::Node node);
Kernel TriangularSolve(sdk::Node node);
Kernel Qr(sdk::Node node);
Kernel Reflect(sdk::Node node);
Kernel Svd(sdk::Node node);
Kernel Eigh(sdk::Node node);
Kernel MatrixExp(sdk::Node node);

}  // namespace geartrain::reference

#endif  // BACKENDS_REFERENCE_KERNEL_H_
