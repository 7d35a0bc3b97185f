// What the archive's sample inputs say about the example that a program was exported with.
#ifndef PLUGINS_PT2_FILE_SAMPLE_INPUTS_H_
#define PLUGINS_PT2_FILE_SAMPLE_INPUTS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plugins/pt2/file/archive.h"
#include "plugins/pt2/file/program.h"

namespace geartrain::pt2 {

// Gives a number for each leaf of the program's args and kwargs, of which `is_tensor` has one
// entry each. Tensors that were one object have the same, and 0 stands for one that is not known.
absl::StatusOr<std::vector<uint32_t>> SampleIdentities(const Archive& archive,
                                                       const std::string& name,
                                                       const Program& program,
                                                       const std::vector<bool>& is_tensor);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_FILE_SAMPLE_INPUTS_H_
