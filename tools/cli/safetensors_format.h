// The safetensors format: a length, a JSON header, then the tensors' bytes.
#ifndef TOOLS_CLI_SAFETENSORS_FORMAT_H_
#define TOOLS_CLI_SAFETENSORS_FORMAT_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tools/cli/tensor.h"

namespace geartrain::cli {

absl::StatusOr<Tensors> ParseSafetensors(std::string_view file);

// What precedes the bytes of these tensors, which follow in the same order.
std::string SafetensorsHeader(const Tensors& tensors);

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_SAFETENSORS_FORMAT_H_
