// Looks at a model's file without making a plan of it.
#ifndef CORE_MODEL_ANALYSIS_H_
#define CORE_MODEL_ANALYSIS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/compile/compiler.h"

namespace geartrain {

struct Support {
  // The graph, with the nodes that no back end takes added to its refusals.
  Program program;
  // The nodes that would run on the fallback back end.
  std::vector<const Node*> fallback;
};

// Compiles for the example sizes as far as choosing a back end for each node.
absl::StatusOr<Support> CheckSupport(const std::string& path, const Options& options);

absl::StatusOr<Program> ImportOnly(const std::string& path, const Options& options);

// The IR after a comma-separated list of passes, or after the whole pipeline if `passes` is null.
absl::StatusOr<std::string> OptimizedText(const std::string& path, const Options& options,
                                          const char* passes);

}  // namespace geartrain

#endif  // CORE_MODEL_ANALYSIS_H_
