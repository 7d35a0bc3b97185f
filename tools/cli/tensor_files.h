// Tensor files in any of the supported formats. Errors name the file.
#ifndef TOOLS_CLI_TENSOR_FILES_H_
#define TOOLS_CLI_TENSOR_FILES_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tools/cli/tensor.h"

namespace geartrain::cli {

// Tells the format from the contents. The one tensor of a .npy file has no name.
absl::StatusOr<Tensors> ParseTensors(std::string_view contents,
                                     const std::shared_ptr<MappedFile>& owner = {});
absl::StatusOr<Tensors> ReadTensors(const std::string& path);
// Leaves in the file what it can; see ToTensor.
absl::StatusOr<Tensors> MapTensors(const std::string& path);

// Writes .npy or .npz where the path ends so, and otherwise safetensors.
absl::Status WriteTensors(const std::string& path, const Tensors& tensors);

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_TENSOR_FILES_H_
