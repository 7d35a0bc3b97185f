// The key `weights`: files whose tensors take the place of a model's own.
#ifndef API_COMPILE_WEIGHT_FILES_H_
#define API_COMPILE_WEIGHT_FILES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/config/config.h"
#include "core/ir/graph.h"

namespace geartrain {

// What is read for this value of the key: the file itself, or some of the folder's.
std::vector<std::string> WeightFiles(const std::string& weights);

// Each graph takes the tensors that it has names for.
absl::Status ReplaceWeights(const Config& config, absl::Span<Graph* const> graphs);

}  // namespace geartrain

#endif  // API_COMPILE_WEIGHT_FILES_H_
