#include "tools/cli/tensor.h"

#include "geartrain/kit/elements.h"
#include "geartrain/sdk/dtype.h"

namespace geartrain::cli {

const char* ElementAt(const Tensor& tensor, size_t index) {
  return tensor.data.get() + index * gt_dtype_size(tensor.dtype);
}

double NumberAt(const Tensor& tensor, size_t index) {
  return LoadAsDouble(tensor.dtype, ElementAt(tensor, index));
}

bool IsAtMost(const Tensor& tensor, size_t a, size_t b) {
  const auto compare = [&](auto load) {
    return load(tensor.dtype, ElementAt(tensor, a)) <= load(tensor.dtype, ElementAt(tensor, b));
  };
  if (sdk::IsFloat(tensor.dtype)) return compare(LoadAsDouble);
  return sdk::IsSigned(tensor.dtype) ? compare(LoadSigned) : compare(LoadUnsigned);
}

void SetNumber(Tensor& tensor, size_t index, double value) {
  StoreFromDouble(tensor.dtype, value, tensor.data.get() + index * gt_dtype_size(tensor.dtype));
}

}  // namespace geartrain::cli
