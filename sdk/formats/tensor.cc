#include "sdk/formats/tensor.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::formats {

size_t Tensor::ElementCount() const {
  size_t count = 1;
  for (int64_t size : shape) count *= size;
  return count;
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

absl::StatusOr<Tensor> ToTensor(const StoredTensor& stored,
                                const std::shared_ptr<MappedFile>& owner) {
  GT_RETURN_IF_ERROR(CheckSize(stored));
  const auto& [name, dtype, shape, bytes] = stored;
  if (owner != nullptr && dtype != GT_BOOL)
    return Tensor{name, dtype, shape, false, {owner, const_cast<char*>(bytes.data())}, owner};
  GT_ASSIGN_OR_RETURN(Tensor tensor, AllocateTensor(name, dtype, shape));
  if (dtype == GT_BOOL) {
    std::ranges::transform(bytes, tensor.data.get(), [](char byte) { return byte != 0; });
  } else {
    std::ranges::copy(bytes, tensor.data.get());
  }
  return tensor;
}

size_t RowMajorPlace(std::span<const int64_t> shape, size_t column_major_place) {
  size_t place = 0;
  for (const int64_t size : shape) {
    place = place * size + column_major_place % size;
    column_major_place /= size;
  }
  return place;
}

absl::StatusOr<Tensor> ToRowMajor(const Tensor& tensor) {
  if (!tensor.column_major) return tensor;
  GT_ASSIGN_OR_RETURN(Tensor copy, AllocateTensor(tensor.name, tensor.dtype, tensor.shape));
  const size_t width = gt_dtype_size(tensor.dtype);
  for (size_t from = 0, count = tensor.ElementCount(); from < count; ++from) {
    const size_t to = RowMajorPlace(tensor.shape, from);
    std::memcpy(copy.data.get() + to * width, tensor.data.get() + from * width, width);
  }
  return copy;
}

}  // namespace geartrain::formats
