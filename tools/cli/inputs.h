// Gathers a model's inputs, from files or at random.
#ifndef TOOLS_CLI_INPUTS_H_
#define TOOLS_CLI_INPUTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/cli/api.h"
#include "tools/cli/commands.h"
#include "tools/cli/tensor.h"

namespace geartrain::cli {

// In the model's order. They are random unless the flags name files.
absl::StatusOr<Tensors> GatherInputs(const Flags& flags, const Model& model);
absl::StatusOr<Tensors> GatherInputs(const Flags& flags, const Json& signature);

// The same from files, in which the tensors stay where they can.
absl::StatusOr<Tensors> MapInputs(const std::vector<std::string>& paths, const Json& signature);

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_INPUTS_H_
