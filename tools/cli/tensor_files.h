// Tensor files in any of the supported formats. Errors name the file.
#ifndef TOOLS_CLI_TENSOR_FILES_H_
#define TOOLS_CLI_TENSOR_FILES_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sdk/formats/tensor_file.h"
#include "tools/cli/tensor.h"

namespace geartrain::cli {

using formats::MapTensors;
using formats::ParseTensors;

// Unlike MapTensors, it also reads a pipe.
absl::StatusOr<Tensors> ReadTensors(const std::string& path);

// Writes .npy or .npz where the path ends so, and otherwise safetensors.
absl::Status WriteTensors(const std::string& path, const Tensors& tensors);

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_TENSOR_FILES_H_
