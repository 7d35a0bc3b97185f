// The tensors that the commands read and write, and their single elements.
#ifndef TOOLS_CLI_TENSOR_H_
#define TOOLS_CLI_TENSOR_H_

#include <cstddef>

#include "sdk/formats/tensor.h"

namespace geartrain::cli {

using formats::AllocateTensor;
using formats::RowMajorPlace;
using formats::Shape;
using formats::Tensor;
using formats::Tensors;

// Elements by their place in memory.
const char* ElementAt(const Tensor& tensor, size_t index);
double NumberAt(const Tensor& tensor, size_t index);
// Whether element `a` is at most element `b`. Unlike NumberAt, it is exact for every integer.
bool IsAtMost(const Tensor& tensor, size_t a, size_t b);
// `value` must lie in the range of the tensor's type.
void SetNumber(Tensor& tensor, size_t index, double value);

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_TENSOR_H_
