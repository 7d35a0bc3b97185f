// Looks at a model's file without loading it for calls.
#ifndef API_MODEL_ANALYSIS_H_
#define API_MODEL_ANALYSIS_H_

#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "api/compile/compiler.h"
#include "api/gears/prepared_model.h"
#include "api/memory/profile.h"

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

// Runs a comma-separated list of passes, or the whole pipeline if `passes` is null, at the sizes of
// the example or its gear. `imported` sees the graph before any pass.
absl::StatusOr<GraphRef> RunChosenPasses(const std::string& path, const Options& options,
                                         const char* passes,
                                         absl::FunctionRef<absl::Status(const Graph&)> imported,
                                         const PassObserver& observer);

// Lends out the model as it is after the stages that run while it loads.
absl::Status WithPreparedModel(
    const std::string& path, const Options& options,
    absl::FunctionRef<absl::Status(Compiler&, const PreparedModel&)> use);

// Lends out the plan for the example's shapes, or for these, whose weights are only counted.
absl::Status WithCountedPlan(
    const std::string& path, const Options& options, const std::map<std::string, Shape>& shapes,
    absl::FunctionRef<absl::Status(const Graph& graph, const Plan& plan)> use);

// Plans without packing a weight or needing the device. `shapes` replaces the example's, by input
// name. If it is empty and there are gears, each gets a plan.
absl::StatusOr<MemoryProfile> PlanMemory(const std::string& path, const Options& options,
                                         const std::map<std::string, Shape>& shapes);

}  // namespace geartrain

#endif  // API_MODEL_ANALYSIS_H_
