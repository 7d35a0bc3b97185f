#include "tools/cli/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "support/elements.h"
#include "support/status_macros.h"

namespace geartrain::cli {

size_t Tensor::ElementCount() const {
  size_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
}

absl::StatusOr<size_t> ByteSize(gt_dtype dtype, const Shape& shape) {
  if (shape.size() > GT_MAX_RANK) {
    return absl::InvalidArgumentError(
        absl::StrCat("it has ", shape.size(), " axes; the limit is ", GT_MAX_RANK));
  }
  auto bytes = static_cast<int64_t>(gt_dtype_size(dtype));
  for (int64_t size : shape) {
    // An empty axis counts as 1 here, so that strides cannot overflow either.
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the shape [", absl::StrJoin(shape, ", "), "] is impossible"));
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

absl::StatusOr<Tensor> AllocateTensor(std::string name, gt_dtype dtype, Shape shape) {
  GT_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(dtype, shape));
  std::shared_ptr<char> data(static_cast<char*>(std::malloc(std::max<size_t>(bytes, 1))),
                             &std::free);
  if (data == nullptr) {
    return absl::ResourceExhaustedError(absl::StrCat("no memory for ", bytes, " bytes"));
  }
  return Tensor{
      .name = std::move(name), .dtype = dtype, .shape = std::move(shape), .data = std::move(data)};
}

absl::StatusOr<Tensor> CopyTensor(std::string name, gt_dtype dtype, Shape shape,
                                  std::string_view bytes) {
  GT_ASSIGN_OR_RETURN(const size_t needed, ByteSize(dtype, shape));
  if (needed != bytes.size()) {
    return absl::DataLossError(absl::StrCat(gt_dtype_name(dtype), "[", absl::StrJoin(shape, ", "),
                                            "] takes ", needed, " bytes, but there are ",
                                            bytes.size()));
  }
  GT_ASSIGN_OR_RETURN(Tensor tensor, AllocateTensor(std::move(name), dtype, std::move(shape)));
  if (dtype == GT_BOOL) {
    std::ranges::transform(bytes, tensor.data.get(), [](char byte) { return byte != 0; });
  } else {
    std::ranges::copy(bytes, tensor.data.get());
  }
  return tensor;
}

bool IsFloating(gt_dtype dtype) {
  return dtype == GT_F16 || dtype == GT_BF16 || dtype == GT_F32 || dtype == GT_F64;
}

int64_t IntegerAt(const Tensor& tensor, size_t index) {
  if (tensor.dtype == GT_I64) return reinterpret_cast<const int64_t*>(tensor.data.get())[index];
  return static_cast<int64_t>(NumberAt(tensor, index));
}

double NumberAt(const Tensor& tensor, size_t index) {
  return LoadAsDouble(tensor.dtype, tensor.data.get() + index * gt_dtype_size(tensor.dtype));
}

void SetNumber(Tensor& tensor, size_t index, double value) {
  StoreFromDouble(tensor.dtype, value, tensor.data.get() + index * gt_dtype_size(tensor.dtype));
}

}  // namespace geartrain::cli
