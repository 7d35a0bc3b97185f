// Describes how Python arguments and results map to the graph's inputs and outputs.
#ifndef PLUGINS_PT2_CALL_TREE_H_
#define PLUGINS_PT2_CALL_TREE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plugins/pt2/file/program.h"

namespace geartrain::pt2 {

// The graph metadata "call". `inputs` and `outputs` hold the JSON of each leaf, in order, and
// `twins` that of the inputs that must be equal, if any.
absl::StatusOr<std::string> CallJson(const Program& program, const std::vector<std::string>& inputs,
                                     const std::vector<std::string>& outputs,
                                     const std::string& twins);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_CALL_TREE_H_
