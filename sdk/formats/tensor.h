// A named tensor in host memory.
#ifndef SDK_FORMATS_TENSOR_H_
#define SDK_FORMATS_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "geartrain/kit/files.h"
#include "geartrain/types.h"
#include "sdk/formats/safetensors.h"

namespace geartrain::formats {

using Shape = std::vector<int64_t>;

struct Tensor {
  std::string name;
  gt_dtype dtype = GT_F32;
  Shape shape;
  // Only tensors from NumPy files in Fortran order are. A model is never given one, since it
  // may refuse strides other than its example's.
  bool column_major = false;
  std::shared_ptr<char> data;
  // The file that the data lies in, if it does.
  std::shared_ptr<MappedFile> file;

  size_t ElementCount() const;
  std::string_view Bytes() const { return {data.get(), ElementCount() * gt_dtype_size(dtype)}; }
};
using Tensors = std::vector<Tensor>;

// The contents are uninitialized.
absl::StatusOr<Tensor> AllocateTensor(std::string name, gt_dtype dtype, Shape shape);

// Refuses bytes that do not fill the shape exactly. With an owner, the tensor shares its bytes
// where it can, and then is read-only and may not be aligned.
absl::StatusOr<Tensor> ToTensor(const StoredTensor& stored,
                                const std::shared_ptr<MappedFile>& owner = {});
size_t RowMajorPlace(std::span<const int64_t> shape, size_t column_major_place);
// A tensor in row-major order stays as it is.
absl::StatusOr<Tensor> ToRowMajor(const Tensor& tensor);

}  // namespace geartrain::formats

#endif  // SDK_FORMATS_TENSOR_H_
