// Reads a tensor file of any of the formats.
#ifndef SDK_FORMATS_TENSOR_FILE_H_
#define SDK_FORMATS_TENSOR_FILE_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "sdk/formats/tensor.h"

namespace geartrain::formats {

// Tells the format from the contents. The one tensor of a .npy file has no name.
absl::StatusOr<Tensors> ParseTensors(std::string_view contents,
                                     const std::shared_ptr<MappedFile>& owner = {});
// Leaves in the file what it can; see ToTensor. Errors name the file.
absl::StatusOr<Tensors> MapTensors(const std::string& path);

}  // namespace geartrain::formats

#endif  // SDK_FORMATS_TENSOR_FILE_H_
