// The tensors that callers pass in and receive.
#ifndef CORE_RUNTIME_TENSOR_H_
#define CORE_RUNTIME_TENSOR_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "core/ir/type.h"
#include "core/plugin/accelerator.h"
#include "geartrain/types.h"

namespace geartrain {

inline absl::Span<const int64_t> ShapeOf(const gt_tensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.rank)};
}

inline bool IsEmpty(const gt_tensor& tensor) { return std::ranges::count(ShapeOf(tensor), 0) > 0; }

inline bool IsOnDevice(const gt_tensor& tensor) { return tensor.device_type != 0; }

inline Type TypeOf(const gt_tensor& tensor) {
  return {tensor.dtype, Shape(ShapeOf(tensor).begin(), ShapeOf(tensor).end())};
}

// Refuses a tensor that no model vouches for unless its type is valid, and, in the second function,
// unless its elements can be read.
absl::Status CheckTensorType(const gt_tensor& tensor);
absl::Status CheckTensor(const gt_tensor& tensor);

// A packed tensor that borrows the type's shape.
inline gt_tensor TensorOf(const Type& type, void* data = nullptr) {
  return {.data = data, .shape = type.shape.data(), .dtype = type.dtype, .rank = type.rank()};
}

std::vector<Shape> ShapesOf(absl::Span<const gt_tensor> tensors);

// One allocation holds the shape and the aligned data. False if memory ran out.
bool AllocateResult(const Type& type, gt_tensor& result);
absl::Status AllocateResult(const Type& type, Accelerator& device, void* stream, gt_tensor& result);
void FreeResult(gt_tensor& result);

// The rest are for tensors that have elements.

// Row-major and aligned for its elements, as steps need it.
bool IsPacked(const gt_tensor& tensor);
// Whether the strides stay within the address space.
bool HasSaneStrides(const gt_tensor& tensor);

void CopyToPacked(const gt_tensor& from, std::byte* to);
void CopyFromPacked(const std::byte* from, const gt_tensor& to);

}  // namespace geartrain

#endif  // CORE_RUNTIME_TENSOR_H_
